"""Publishing to an S3 server that refuses."""

import os
import signal

import pytest

from pipeline.tables.files.location import location_of
from pipeline.tables.files.publish import put
from tests.engine.output.lakes import invoke
from tests.harness import texts

STEPS = {
    "start": lambda request: request.method == "POST" and "uploads" in request.args,
    "part": lambda request: request.method == "PUT" and "partNumber" in request.args,
    "completion": lambda request: request.method == "POST" and "uploadId" in request.args,
}


@pytest.mark.parametrize("step", STEPS)
def test_a_refused_upload_stops_the_run_and_the_old_object_stays(project, s3, step):
    s3.bucket.put_object(Key="out.csv", Body=b"last night")
    s3.refuses = STEPS[step]
    result = invoke(project.rows(texts(2)).set(output=f"{s3.root}/out.csv").job)
    assert (result.code, result.summary["output_state"]) == (1, "untouched")
    assert s3.bucket.Object("out.csv").get()["Body"].read() == b"last night"


@pytest.mark.parametrize("step", ["part", "completion"])
def test_a_folder_with_a_refused_file_is_not_marked_done(lake, s3, step):
    lake.days(1).set(output=f"{s3.root}/out/").run()
    s3.refuses = lambda request: STEPS[step](request) and "dt=2" in request.path
    assert "incomplete" in lake.days(2).run(code=1).summary["output_state"]
    assert s3.keys("out/") == ["out/_jev_manifest", "out/dt=1/a.parquet"]
    s3.refuses = lambda request: False
    assert lake.counts() == (1, 1, 0)
    assert s3.keys("out/") == ["out/_SUCCESS", "out/_jev_manifest", "out/dt=1/a.parquet", "out/dt=2/a.parquet"]


@pytest.mark.parametrize("output", ["team/out.csv", "team/out.parquet", "team/out/"])
def test_a_policy_for_one_prefix_is_enough(lake, s3, output):
    def is_outside_the_policy(request):
        key = request.path.removeprefix(f"/{s3.bucket.name}").lstrip("/")
        if key and request.method == "HEAD":  # without the right to list it all, S3 hides what does not exist
            return key not in s3.keys("")
        return not (key or request.args.get("prefix", "")).startswith("team/")

    s3.refuses = is_outside_the_policy
    lake.days(1).set(output=f"{s3.root}/{output}").run()
    lake.expire("dt=1").write("dt=1/b.parquet").run()
    assert [key for key in s3.keys("") if "/." not in key and "/_" not in key] == [
        output + "dt=1/b.parquet" * output.endswith("/")
    ]


def test_ctrl_c_during_an_upload_leaves_no_partial_object(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.tables.files.publish._UPLOAD_BUFFER_BYTES", 10 << 20)
    (staged := tmp_path / "rows.csv").write_bytes(bytes(21 << 20))

    def interrupt(request):
        if request.args.get("partNumber") == "1":
            os.kill(os.getpid(), signal.SIGINT)

    s3.refuses = interrupt
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    with pytest.raises(KeyboardInterrupt):
        put(staged, location_of(f"{s3.root}/rows.csv"))
    assert [each.size for each in s3.bucket.objects.all()] == [21 << 20]


def test_requests_do_not_grow_with_the_unchanged_files(lake, s3):
    def requests_of_a_night_after(*days):
        for day in days:
            s3.bucket.upload_file(str(lake.days(day, rows=1).input / f"dt={day}/a.parquet"), f"in/dt={day}/a.parquet")
        lake.run()
        s3.log.clear()
        assert lake.counts()[0] == 0
        assert [path for _, path in s3.log if path.endswith(".parquet")] == []
        return len(s3.log)

    lake.set(input=f"{s3.root}/in/", output=f"{s3.root}/out/")
    assert requests_of_a_night_after(1) == requests_of_a_night_after(2, 3, 4, 5, 6)
