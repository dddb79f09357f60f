"""From a release candidate to a release: the gate, the report and the records."""
