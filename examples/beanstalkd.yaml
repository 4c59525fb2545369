version: 1
nodes: 1
url: stdio:xce_test zx beanstalkd.mjs
requires: { beanstalkd: apt install beanstalkd }
settings: { FLAGS: -f 0 }
processes:
  beanstalkd: exec beanstalkd -l "$HOST" -b "$DATA_DIR" $FLAGS
