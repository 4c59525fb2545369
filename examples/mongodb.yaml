# A MongoDB replica set. Run `npm install mongodb` in this directory first.
version: 1
nodes: 3
url: stdio:xce_test zx mongodb.mjs
requires:
  mongod: micromamba install -c conda-forge mongodb
  npm:mongodb: npm install mongodb
settings:
  # The write concern of each insert and delete: majority, or a number of members.
  W: majority
serverVersion: mongod --version
processes:
  mongod: |
    exec mongod --replSet jobs --bind_ip "$HOST" --dbpath "$DATA_DIR" --nounixsocket --wiredTigerCacheSizeGB 0.25 \
      --oplogSize 100 --setParameter diagnosticDataCollectionEnabled=false
init: |
  xce_test zx - <<'END'
  import { MongoClient } from "mongodb";
  const hosts = process.env.HOSTS.split(" ");
  const clients = await Promise.all(hosts.map((host) => MongoClient.connect(`mongodb://${host}/?directConnection=true`)));
  const members = hosts.map((host, index) => ({ _id: index, host, tags: { address: `${host}:27017` } }));
  const settings = { electionTimeoutMillis: 3000, heartbeatIntervalMillis: 500 };
  await clients[0].db("admin").command({ replSetInitiate: { _id: "jobs", members, settings } });
  await Promise.all(clients.map((client) => client.close()));
  END
