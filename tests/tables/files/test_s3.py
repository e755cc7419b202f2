import pytest

from pipeline.errors import JobError, RunStopped
from pipeline.tables.sources import open_source
from tests.tables.support import LABELS, job_for, label, open_sink, read, write


def keys_in(bucket, prefix):
    return sorted(each.key for each in bucket.objects.filter(Prefix=prefix) if not each.key.endswith("/"))


def at(endpoint, uri):
    return f"{uri}?scheme=http&endpoint_override={endpoint.removeprefix('http://')}"


def test_a_file_goes_in_and_out_and_back_in_place(bucket):
    bucket.put_object(Key="my rows.csv", Body=b"text\na\n")
    output = f"s3://{bucket.name}/out/rows.parquet"
    assert label(f"s3://{bucket.name}/my rows.csv", output) == output
    label(output, output)
    assert read(output).to_pylist() == [{"text": "a", "label": '"a"'}]
    assert keys_in(bucket, "") == ["my rows.csv", "out/rows.parquet"]


@pytest.mark.parametrize("pattern", ["in", "in/", "in/day=?/*.csv"])
def test_a_partitioned_folder_is_mirrored(bucket, pattern):
    for day in "12":
        bucket.put_object(Key=f"in/day={day}/p.csv", Body=f"text\nt{day}\n".encode())
    source, output = f"s3://{bucket.name}/{pattern}", f"s3://{bucket.name}/in/out/"
    assert read(label(source, output)).select(["text", "day"]).to_pydict() == {"text": ["t1", "t2"], "day": ["1", "2"]}
    bucket.Object("in/day=1/p.csv").delete()
    label(source, {"path": output, "when_input_gone": "delete"})
    assert keys_in(bucket, "in/out") == ["in/out/_SUCCESS", "in/out/_jev_manifest", "in/out/day=2/p.csv"]


def test_the_endpoint_may_be_in_the_uri(bucket, s3_endpoint, dead_endpoint, monkeypatch):
    bucket.put_object(Key="in.csv", Body=b"text\na\n")
    monkeypatch.setenv("AWS_ENDPOINT_URL", dead_endpoint)
    assert read(at(s3_endpoint, f"s3://{bucket.name}/in.csv")).num_rows == 1


def test_an_output_is_held_on_its_own_server_only(bucket, s3_endpoint, other_s3_endpoint, tmp_path, monkeypatch):
    rows, output = write(tmp_path / "in.csv", "text\na\n"), f"s3://{bucket.name}/out.csv"
    job = job_for(rows, output)
    with open_sink(job, open_source(job), LABELS):
        for same in (output, at(s3_endpoint, output)):
            with pytest.raises(RunStopped, match="Another run is writing"):
                label(rows, same)
        assert label(rows, at(other_s3_endpoint, output)) == output
        monkeypatch.setenv("AWS_ENDPOINT_URL", other_s3_endpoint)
        assert label(rows, output) == output


def test_an_input_is_spared_under_its_servers_other_name(bucket, other_s3_endpoint):
    bucket.put_object(Key="in.csv", Body=b"text\na\n")
    rows = f"s3://{bucket.name}/in.csv"
    with pytest.raises(JobError, match="`output` is the input"):
        label(rows, at(other_s3_endpoint, rows))


def test_trouble_is_a_clear_error(bucket, tmp_path, dead_endpoint, monkeypatch):
    with pytest.raises(JobError, match="does not exist"):
        read(f"s3://{bucket.name}/none.csv")
    with pytest.raises(RunStopped, match="no bucket 'absent'"):
        label(write(tmp_path / "in.csv", "text\na\n"), "s3://absent/out.csv")
    monkeypatch.setenv("AWS_ENDPOINT_URL", dead_endpoint)
    with pytest.raises(RunStopped, match="AWS_ENDPOINT_URL"):
        read(f"s3://{bucket.name}/in.csv")
