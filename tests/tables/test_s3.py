import pytest

from pipeline.errors import JobError, RunStopped
from tests.tables.support import label, read, write


def keys_in(bucket, prefix):
    return sorted(each.key for each in bucket.objects.filter(Prefix=prefix) if not each.key.endswith("/"))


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
    label(source, output)
    assert keys_in(bucket, "in/out") == ["in/out/_SUCCESS", "in/out/_jev_manifest", "in/out/day=2/p.csv"]


def test_the_endpoint_may_be_in_the_uri(bucket, s3_endpoint, dead_endpoint, monkeypatch):
    bucket.put_object(Key="in.csv", Body=b"text\na\n")
    monkeypatch.setenv("AWS_ENDPOINT_URL", dead_endpoint)
    options = f"scheme=http&endpoint_override={s3_endpoint.removeprefix('http://')}"
    assert read(f"s3://{bucket.name}/in.csv?{options}").num_rows == 1


def test_trouble_is_a_clear_error(bucket, tmp_path, dead_endpoint, monkeypatch):
    with pytest.raises(JobError, match="does not exist"):
        read(f"s3://{bucket.name}/none.csv")
    with pytest.raises(RunStopped, match="no bucket 'absent'"):
        label(write(tmp_path / "in.csv", "text\na\n"), "s3://absent/out.csv")
    monkeypatch.setenv("AWS_ENDPOINT_URL", dead_endpoint)
    with pytest.raises(RunStopped, match="AWS_ENDPOINT_URL"):
        read(f"s3://{bucket.name}/in.csv")
