# What Sayso refuses on purpose. Any other failure is a bug, and does not belong here.
server:
  # An upstream must not drive the agent's model.
  - tools-call-sampling
  # An answer would change a call after it was checked, shown and recorded.
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
  # A pushed update would be a read with no check and no record.
  - resources-subscribe
  - resources-unsubscribe
