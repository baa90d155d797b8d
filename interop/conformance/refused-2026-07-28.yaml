# What Sayso refuses on purpose. Any other failure is a bug, and does not belong here.
server:
  # An upstream must not drive the agent's model.
  - input-required-result-basic-sampling
  - input-required-result-capability-check
  # An answer would change a call after it was checked, shown and recorded.
  - input-required-result-basic-elicitation
  - input-required-result-basic-list-roots
  - input-required-result-multi-round
  - input-required-result-multiple-input-requests
  - input-required-result-non-tool-request
  - input-required-result-request-state
  - input-required-result-result-type
  - input-required-result-tampered-state
  # The same, but these end in a warning, which the suite counts as a failure.
  - input-required-result-ignore-extra-params
  - input-required-result-missing-input-response
  # This one check needs an elicitation to go through. The rest of its scenario must pass.
  - server-stateless:sep-2575-http-server-no-independent-requests-on-stream
