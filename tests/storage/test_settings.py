"""How settings resolve. Nothing here sends a request."""

import traceback

import pytest

import everflow as tf
from everflow._src.storage.objects import cloud, settings

errors = tf.errors
KEYS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "hunter2"}
CONFIG = """
[default]
region = eu-west-1
[profile work]
region = ap-south-1
endpoint_url = https://general.test
aws_access_key_id = from-config
aws_secret_access_key = from-config
[profile service]
endpoint_url = https://general.test
services = mine
[services mine]
s3 =
  endpoint_url = https://special.test
[profile sso]
sso_session = company
[profile pod]
role_arn = arn
web_identity_token_file = /token
"""
CREDENTIALS = """
[default]
aws_access_key_id = default-id
aws_secret_access_key = 100%/default
[work]
aws_access_key_id = work-id
aws_secret_access_key = work-secret
aws_session_token = work-token
"""


@pytest.fixture
def resolve(tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(CONFIG)
    (tmp_path / ".aws/credentials").write_text(CREDENTIALS)
    return lambda **variables: settings.resolve("s3", {"HOME": str(tmp_path), **variables})


def test_variables_come_before_profiles(resolve):
    default = {"region": "eu-west-1", "access_key_id": "default-id", "secret_access_key": "100%/default"}
    assert resolve().store == resolve(AWS_ACCESS_KEY_ID="", AWS_REGION="").store == default
    work = resolve(AWS_PROFILE="work")
    assert [work.store[name] for name in ("region", "access_key_id", "session_token")] == [
        "ap-south-1",
        "work-id",
        "work-token",
    ]
    given = resolve(AWS_PROFILE="work", AWS_REGION="us-west-2", AWS_DEFAULT_REGION="other", **KEYS).store
    assert (given["region"], given["access_key_id"], "session_token" in given) == ("us-west-2", "id", False)
    assert {"work-secret", "work-token"} <= set(work.secrets) and "work-" not in repr(work)


def test_roles_are_left_to_the_client(resolve):
    assert resolve(AWS_PROFILE="pod").store["web_identity_token_file"] == "/token"
    assert resolve(AWS_ROLE_ARN="arn", AWS_WEB_IDENTITY_TOKEN_FILE="/token").store == {"region": "eu-west-1"}
    assert resolve(AWS_PROFILE="service").store.keys() == {"region", "aws_endpoint_url_s3"}


@pytest.mark.parametrize(
    ("variables", "endpoint"),
    [
        ({}, None),
        ({"S3_ENDPOINT": "host.test:9000"}, "https://host.test:9000"),
        ({"S3_ENDPOINT": "host.test", "S3_USE_HTTPS": "0"}, "http://host.test"),
        ({"AWS_ENDPOINT_URL": "https://host.test/", "S3_USE_HTTPS": "0"}, "https://host.test"),
        ({"AWS_ENDPOINT_URL": "https://a.test", "S3_ENDPOINT": "b.test"}, "https://b.test"),
        ({"AWS_ENDPOINT_URL_S3": "https://a.test", "S3_ENDPOINT": "b.test"}, "https://a.test"),
        ({"AWS_PROFILE": "work"}, "https://general.test"),
        ({"AWS_PROFILE": "service"}, "https://special.test"),
    ],
)
def test_endpoints(resolve, variables, endpoint):
    assert resolve(**variables).endpoint == endpoint


def test_trust(resolve, tmp_path):
    pems = [f"-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----" for text in "AB"]
    (tmp_path / "trusted").mkdir()
    for name, text in {"a.pem": pems[0], "b.crt": pems[1], "same.0": pems[0], "key": "private"}.items():
        (tmp_path / "trusted" / name).write_text(text)
    assert (resolve().verify, resolve(S3_VERIFY_SSL="0").verify) == (True, False)
    assert resolve(AWS_CA_BUNDLE=f"{tmp_path}/trusted/a.pem").certificates.decode() == pems[0]
    assert resolve(S3_CA_PATH=f"{tmp_path}/trusted").certificates.decode() == "\n".join(pems)
    with pytest.raises(errors.InvalidArgumentError, match="no PEM certificate"):
        resolve(AWS_CA_BUNDLE=f"{tmp_path}/trusted/key")


@pytest.mark.parametrize(
    ("variables", "error_class", "cause"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "hunter2"}, errors.UnauthenticatedError, "only one of"),
        ({**KEYS, "AWS_SESSION_TOKEN": "hunter2\nX: y"}, errors.InvalidArgumentError, "AWS_SESSION_TOKEN"),
        ({"AWS_PROFILE": "absent"}, errors.InvalidArgumentError, "'absent' is in neither"),
        ({"AWS_PROFILE": "sso"}, errors.UnimplementedError, "sso_session"),
        (
            {"AWS_PROFILE": "service", "AWS_EC2_METADATA_DISABLED": "true"},
            errors.UnauthenticatedError,
            "No AWS",
        ),
        ({"S3_ENDPOINT": "https://me:hunter2@host.test"}, errors.InvalidArgumentError, "no password"),
        ({"S3_ENDPOINT": "host.test:port"}, errors.InvalidArgumentError, "endpoint"),
        ({"AWS_REGION": "other.test/"}, errors.InvalidArgumentError, "region"),
        ({"S3_VERIFY_SSL": "maybe"}, errors.InvalidArgumentError, "S3_VERIFY_SSL"),
        ({"S3_MULTI_PART_UPLOAD_CHUNK_SIZE": "9"}, errors.InvalidArgumentError, "5242880 or more"),
        ({"AWS_CA_BUNDLE": "/absent"}, errors.NotFoundError, "AWS_CA_BUNDLE"),
    ],
)
def test_bad_settings_are_named_without_their_secrets(resolve, variables, error_class, cause):
    with pytest.raises(error_class, match=cause) as caught:
        resolve(**variables)
    assert "hunter2" not in caught.value.message


@pytest.mark.parametrize("start", ["", "[default]\n"])
def test_a_broken_credentials_file_is_not_quoted(resolve, tmp_path, start):
    (tmp_path / ".aws/credentials").write_text(f"{start}hunter2\n")
    with pytest.raises(errors.InvalidArgumentError, match=f"line {1 + bool(start)}") as caught:
        resolve()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("path", ["s3://", "gs:///key", "az://a b/key", "s3://me:hunter2@bucket/key"])
def test_a_path_must_name_a_bucket(path):
    with pytest.raises(errors.InvalidArgumentError, match="bucket") as caught:
        tf.io.gfile.stat(path)
    assert "hunter2" not in caught.value.message


@pytest.mark.parametrize(("scheme", "client"), [("gs", "GCSStore"), ("az", "AzureStore")])
def test_the_other_clients_accept_our_options(scheme, client, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "account")
    for prefix in ("GOOGLE", "AZURE"):
        monkeypatch.setenv(f"{prefix}_SKIP_SIGNATURE", "true")
    store = cloud.CloudBucket(scheme, "bucket", settings.resolve(scheme, {}))._store(is_patient=True)
    assert (type(store).__name__, store.retry_config["retry_timeout"].seconds) == (client, 60)
