from tests.support import ROOT

MOST_MODULES = 16


def test_no_folder_of_the_package_is_crowded():
    folders = [path.parent for path in (ROOT / "spillmr").rglob("__init__.py")]
    counts = {folder.name: len(list(folder.glob("*.py"))) for folder in folders}
    assert "engine" in counts
    assert {name: count for name, count in counts.items() if count > MOST_MODULES} == {}
