import pytest

from nearkin.cli import main


@pytest.mark.parametrize("group", [[], ["plot"]])
def test_no_summary_is_cut_short(run, group):
    summaries = run(*group, "--help").stdout.partition("Commands:")[2].strip().splitlines()
    assert len(summaries) > 1
    assert all(line.endswith(".") and not line.endswith("...") for line in summaries)


@pytest.mark.parametrize("name", sorted(main.commands.keys() - {"plot"}))
def test_every_option_is_explained_under_one_subject(run, name):
    text = run(name, "--help").stdout
    for option in main.commands[name].params:
        if option.param_type_name == "option":
            assert option.help
            assert sum(line.startswith(f"  {option.opts[0]}") for line in text.splitlines()) >= 1
    headings = [line for line in text.splitlines() if line.endswith(":") and line[0] != " "]
    assert headings[0] == "Options:"
    assert len(headings) == len(set(headings)) >= (1 if name == "info" else 3)
