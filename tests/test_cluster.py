"""The same work on a real Ray cluster, on loopback."""

import subprocess

import joblib
import pictures
import programs
import pytest
import tables
from nets import named
from sklearn.ensemble import RandomForestClassifier

from ownmark.datasets.synthetic import minutes


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with programs.ray_cluster(tmp_path_factory.mktemp("ray")) as running:
        yield running


def lines(vault, folder, *arguments, **variables):
    done = programs.run(
        "ownmark", *arguments, "--json", cwd=folder, OWNMARK_HOME=vault.path, **variables
    )
    assert done.returncode == 0, done.stderr
    return programs.json_lines(done.stdout)


def without_runs(results):
    return [{k: v for k, v in r.items() if "report" not in k and k != "run_id"} for r in results]


def test_a_models_copies_spread(cluster, vault, tmp_path):
    address, variables, _ = cluster
    joblib.dump(tables.pipeline(RandomForestClassifier(30)), tmp_path / "churn.joblib")
    tables.customers().to_csv(tmp_path / "rows.csv", index=False)
    command = ["mark", "churn.joblib", "--data", "rows.csv", "--target", tables.TARGET]
    made = lines(vault, tmp_path, *command, "--to", "a", "--to", "b", "--ray", address, **variables)
    assert [named(vault.verify(each["output"])) for each in made] == [["a"], ["b"]]


def test_a_batch_outlives_a_node_and_finds_what_a_pool_does(cluster, vault, tmp_path):
    address, variables, kill_a_node = cluster
    sources = pictures.archive(tmp_path / "in", 24)
    pictures.save_scene(sources / "scene.tif", pictures.bands())
    (sources / "memo.txt").write_text(minutes(3, 5))
    (tmp_path / "to.txt").write_text("\n".join("abcdefghijklmnop"))
    command = ["ownmark", "mark", "in", "--to", "@to.txt", "--ray", address, "--json"]
    environment = programs.environment(OWNMARK_HOME=vault.path, **variables)
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE
    ) as marking:
        first = marking.stdout.readline()
        kill_a_node()
        unmade = 416 - len(list(tmp_path.glob("marked/*/*")))
        made = programs.json_lines(first + marking.stdout.read())
    assert unmade > 8 and marking.returncode == 0 and len(made) == len(vault.list()) == 416

    found = lines(vault, tmp_path, "verify", "marked/b", "in/00.png", "--ray", address, **variables)
    assert [[m["recipient"] for m in each["matches"]] for each in found] == [["b"]] * 26 + [[]]
    assert without_runs(found) == without_runs(
        lines(vault, tmp_path, "verify", "marked/b", "in/00.png")
    )


def test_a_local_cluster_starts_and_ends(studio, tmp_path):
    suspects = [copy.output for copy in studio.copies.values()]
    # Ray is kept off the network by the product itself, and by this file if that ever broke.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    found = lines(studio.vault, tmp_path, "verify", *suspects, "--ray", "local", HOME=tmp_path)
    assert [each["matches"][0]["recipient"] for each in found] == list(studio.copies)
    assert not (tmp_path / ".ray").exists()


def test_an_address_where_nobody_listens_is_named_quickly(studio, nobody):
    suspects, address = (
        [studio.source, studio.copies["acme"].output],
        nobody.removeprefix("http://"),
    )
    own = {"OWNMARK_HOME": studio.vault.path, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0}
    done = programs.run("ownmark", "verify", *suspects, "--ray", address, **own)
    assert done.returncode == 2 and f"Ray at {address} cannot be reached" in done.stderr
