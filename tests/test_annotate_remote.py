"""annotate on object storage, against a real S3-compatible server."""

import json
import subprocess
import sys

import ftrs
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from annotate_helpers import (
    TEXTS,
    get_model,
    read_visible_files,
    run_annotate,
    write_json_lines,
)
from clusters import local_ray
from ftrs.cli import main
from helpers import require_module
from object_storage import ACCESS_KEY, SECRET_KEY

# Runs the command line, and prints a line as the first partition of the second shard is uploaded.
REPORTING_SCRIPT = """
import sys
from ftrs._remote import RemotePath
from ftrs.cli import main

def upload(path, local_path, upload=RemotePath.upload):
    if path.name == "1.jsonl.zst" and "=" in path.parent.name:
        print("uploading", flush=True)
    upload(path, local_path)

RemotePath.upload = upload
main(sys.argv[1:])
"""


@pytest.fixture
def bucket(s3, tmp_path, monkeypatch):
    """A bucket with a model and four shards, which the working directory has too."""
    monkeypatch.chdir(tmp_path)
    for index in range(3):
        rows = [{"id": i, "text": TEXTS[(i + index) % 300]} for i in range(2000)]
        write_json_lines(tmp_path / f"in/{index}.jsonl.zst", rows)
    (tmp_path / "in/more").mkdir()
    pq.write_table(pa.table({"text": TEXTS}), "in/more/3.parquet")
    get_model().save_model("m.bin")
    url = s3.create_bucket()
    for name, content in read_visible_files(tmp_path).items():
        s3.fs.pipe_file(f"{url}/{name}", content)
    return url


def create_job(root):
    words = [f"{root}/in", "--output", f"{root}/job/kept", "--rejected", f"{root}/job/rest"]
    words += ["--model", f"topic={root}/m.bin", "--score", f"q={root}/m.bin:中文"]
    return ["annotate", *words, "--keep-top", "q=0.8", "--partition-by", "topic", "--json"]


def read_objects(s3, url):
    prefix = url.removeprefix("s3://") + "/"
    return {name.removeprefix(prefix): s3.fs.cat_file(name) for name in s3.fs.find(url)}


def assert_same_as_local_run(s3, bucket, tmp_path):
    assert main(create_job(".")) == 0
    objects = read_objects(s3, f"{bucket}/job")
    hidden = [name for name in objects if "/." in name]
    assert all(name.endswith((".ftrs", ".ftrs-cutoffs")) for name in hidden)
    for name in hidden:
        content = objects.pop(name)
        assert SECRET_KEY.encode() not in content and ACCESS_KEY.encode() not in content
    assert objects == read_visible_files(tmp_path / "job") and len(objects) == 16


def test_rerun_after_killing_the_run_and_the_server_equals_a_clean_run(
    s3, bucket, tmp_path, capsys, monkeypatch
):
    command = [sys.executable, "-c", REPORTING_SCRIPT, *create_job(bucket), "--thread", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        # By the second line, one of the shard's outputs is complete and another is on its way.
        assert process.stdout.readline() == process.stdout.readline() == b"uploading\n"
        s3.kill()
        process.kill()
    with monkeypatch.context() as patch, pytest.raises(ftrs.FileError, match="after 4 attempts"):
        patch.setattr("ftrs._remote._RETRY_DELAYS", (0, 0, 0))
        patch.setattr("s3fs.S3FileSystem.retries", 1)
        run_annotate("in", f"{bucket}/job/kept")
    s3.start()
    assert main(create_job(bucket)) == 0
    assert json.loads(capsys.readouterr().out)["skipped_files"] == 1
    assert_same_as_local_run(s3, bucket, tmp_path)


def test_inputs_and_edited_objects_are_protected(s3, bucket):
    paths = f"{bucket}/in", f"{bucket}/in/out"
    assert [run_annotate(*paths).skipped_files for _ in range(2)] == [0, 4]
    s3.fs.pipe_file(f"{bucket}/in/out/0.jsonl.zst", b"edited")
    with pytest.raises(ftrs.OptionError, match="was edited"):
        run_annotate(*paths)
    with pytest.raises(ftrs.OptionError, match="would overwrite the input"):
        run_annotate(paths[0], paths[0], overwrite=True)


class TestRay:
    def test_cluster_needs_no_shared_file_system(self, s3, bucket, tmp_path):
        require_module("ray")
        with local_ray(nodes=1, cpus=2):
            assert main([*create_job(bucket), "--ray"]) == 0
        assert_same_as_local_run(s3, bucket, tmp_path)
