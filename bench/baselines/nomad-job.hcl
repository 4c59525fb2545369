# The same job as xce_test's own: a batch job that no node can run. The caller replaces the name.
job "NAME" {
  type     = "batch"
  priority = 1

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "xce-test-never"
  }

  group "never" {
    task "never" {
      driver = "xce-test-never"
    }
  }
}
