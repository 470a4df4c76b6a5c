from experiments import paper_table


def test_the_quick_table_has_every_row_and_column(shared, tmp_path, capsys):
    paper_table.main(shared / "data/ag_news", models=tmp_path, brute_rows=1, quick=True)
    rows = [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert len(rows) == 2 + 2 * 3 + 2
    assert {len(row) for row in rows} == {len(paper_table.HEADER)}
    assert all(cell.strip() for cell in rows[3])
