from recmodels.lake.journal import Journal


def test_journal_skips_truncated_line(tmp_path):
    journal = Journal(tmp_path / "run")
    journal.record_key("first")
    journal.record_key("second")
    journal.path.write_bytes(journal.path.read_bytes()[:-4])
    assert journal.read_keys() == {"first"}
