# Read by `xce_test rollover`, which ignores every top-level key but this one.
leadRollover:
  # The only required key. A relative path starts at this file's directory.
  handoverPath: HANDOVER.md
  requireOperatorConfirm: true
  maxDocAgeSeconds: 3600
  # An agent often writes a closing reply after `confirm`, so this is above the default of 20.
  turnSettleSeconds: 60
  clearSettleSeconds: 20
  # Left out, bootstrapText is a sentence that names the handover file's full path.
  # bootstrapText: |-
  #   You are the new lead.
  #   Read HANDOVER.md and carry on from there.
