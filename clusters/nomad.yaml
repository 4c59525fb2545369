# Nomad servers, with no client to run any job
version: 1
nodes: 3
url: nomad://{hosts:4646}
requires:
  $NOMAD: micromamba install -c conda-forge nomad, or see https://developer.hashicorp.com/nomad/install
settings:
  # The program.
  NOMAD: nomad
  # More flags for every server, such as -config=more.hcl.
  FLAGS: ""
env:
  # This cluster has no tokens or namespaces, whatever the caller's shell says of another.
  NOMAD_TOKEN: ""
  NOMAD_NAMESPACE: ""
serverVersion: '"$NOMAD" version'
processes:
  nomad: |
    cat > "$TMPDIR/nomad-$NODE.hcl" <<END
    name = "node-$NODE"
    data_dir = "$DATA_DIR/nomad"
    bind_addr = "$HOST"
    disable_update_check = true
    advertise {
      http = "$HOST"
      rpc = "$HOST"
      serf = "$HOST"
    }
    server {
      enabled = true
      bootstrap_expect = $(echo $HOSTS | wc -w)
      server_join {
        retry_join = [$(printf '"%s:4648",' $HOSTS)]
        retry_interval = "1s"
      }
    }
    consul {
      auto_advertise = false
      server_auto_join = false
      client_auto_join = false
    }
    END
    exec "$NOMAD" agent -config "$TMPDIR/nomad-$NODE.hcl" $FLAGS
