"""How to reach a store, worked out from environment variables and AWS's shared files. It sends nothing."""

import configparser
import dataclasses
import os
import re
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from everflow._src.core import errors
from everflow._src.storage import environment
from everflow._src.storage.os_errors import os_errors

Variables = Mapping[str, str]

PREFIXES = ("AWS_", "S3_", "GOOGLE_", "AZURE_", "SSL_CERT_", "EVERFLOW_STORAGE_", "HOME")
"""Of all the variables that have a say."""

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)
_SECRET_NAME = re.compile(r"(SECRET|TOKEN|_KEY|_KEY_BASE64)$")
_HEADER_TEXT = re.compile(r"[!-~]+")
_UNSUPPORTED_SOURCES = (
    "credential_process",
    "sso_session",
    "sso_start_url",
    "source_profile",
    "credential_source",
)
_SMALLEST_PART = 5 << 20


@dataclasses.dataclass(frozen=True)
class Settings:
    store: dict[str, Any] = dataclasses.field(repr=False)
    """The client's own configuration. It holds the credentials."""

    secrets: tuple[str, ...] = dataclasses.field(repr=False)
    endpoint: str | None
    verify: bool
    certificates: bytes = dataclasses.field(repr=False)
    connect_seconds: float
    request_seconds: float
    retry_seconds: float
    part_bytes: int


def _invalid(message: str) -> errors.OpError:
    return errors.fail(errors.InvalidArgumentError, message)


def _first(variables: Variables, *names: str) -> str | None:
    return next(filter(None, map(variables.get, names)), None)


def shared_files(variables: Variables) -> tuple[Path, Path]:
    """The config file and the credentials file."""
    folder = Path(variables.get("HOME") or "~") / ".aws"
    config = variables.get("AWS_CONFIG_FILE") or folder / "config"
    credentials = variables.get("AWS_SHARED_CREDENTIALS_FILE") or folder / "credentials"
    return Path(os.path.expanduser(config)), Path(os.path.expanduser(credentials))


def _sections(path: Path) -> dict[str, dict[str, str]]:
    if not os.path.isfile(path):
        return {}
    parser = configparser.RawConfigParser(strict=False)
    with os_errors(str(path)):
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        parser.read_string(text)
        return {" ".join(name.split()): dict(parser[name]) for name in parser.sections()}
    except configparser.ParsingError as error:
        line = getattr(error, "lineno", None) or error.errors[0][0]
    # Raised out here, since the parser's own error quotes the line.
    raise _invalid(f"{path} cannot be parsed at line {line}.")


def _nested(text: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in text.splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def _profile(variables: Variables) -> dict[str, str]:
    chosen = _first(variables, "AWS_PROFILE", "AWS_DEFAULT_PROFILE")
    name, paths = chosen or "default", shared_files(variables)
    config, credentials = map(_sections, paths)
    parts = [
        config.get(name) if name == "default" else None,
        config.get(f"profile {name}"),
        credentials.get(name),
    ]
    if name != "default" and all(part is None for part in parts):
        raise _invalid(f"The AWS profile {name!r} is in neither {paths[0]} nor {paths[1]}.")
    profile = {key: value for part in parts for key, value in (part or {}).items()}
    services = config.get(f"services {profile.get('services')}", {})
    return profile | _nested(profile.get("s3", "")) | _nested(services.get("s3", ""))


def _keys(source: Variables, names: tuple[str, str, str], where: str) -> dict[str, str]:
    values = [(source.get(name) or "").strip() for name in names]
    if bool(values[0]) != bool(values[1]):
        message = f"{where} has only one of {names[0]} and {names[1]}."
        raise errors.fail(errors.UnauthenticatedError, message)
    for name, value in zip(names[::2], values[::2], strict=True):
        if value and not _HEADER_TEXT.fullmatch(value):
            raise _invalid(f"{where} has a space or a character that is not ASCII in {name}.")
    keys = zip(("access_key_id", "secret_access_key", "session_token"), values, strict=True)
    return {name: value for name, value in keys if value} if values[0] else {}


def _credentials(variables: Variables, profile: Variables) -> dict[str, Any]:
    """Empty where the client is to ask the pod, container or machine for its role."""
    if any(
        environment.switch(name, False, variables) for name in ("AWS_NO_SIGN_REQUEST", "AWS_SKIP_SIGNATURE")
    ):
        return {"skip_signature": True}
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    if keys := _keys(variables, names, "The environment"):
        return keys
    if variables.get("AWS_WEB_IDENTITY_TOKEN_FILE") and variables.get("AWS_ROLE_ARN"):
        return {}
    if profile.get("web_identity_token_file") and profile.get("role_arn"):
        wanted = ("web_identity_token_file", "role_arn", "role_session_name")
        return {name: profile[name] for name in wanted if name in profile}
    if source := next((name for name in _UNSUPPORTED_SOURCES if name in profile), None):
        raise errors.fail(
            errors.UnimplementedError,
            f"The AWS profile gets its credentials by `{source}`, which is not supported. "
            "`aws configure export-credentials --format env` prints variables that work.",
        )
    if keys := _keys(profile, (names[0].lower(), names[1].lower(), names[2].lower()), "The AWS profile"):
        return keys
    in_container = variables.get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") or (
        variables.get("AWS_CONTAINER_CREDENTIALS_FULL_URI")
        and variables.get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
    )
    if not in_container and environment.switch("AWS_EC2_METADATA_DISABLED", False, variables):
        raise errors.fail(
            errors.UnauthenticatedError,
            "No AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, "
            "or AWS_NO_SIGN_REQUEST=1 for a public bucket.",
        )
    return {}


def _endpoint(variables: Variables, profile: Variables, region: str) -> str | None:
    names = ("AWS_ENDPOINT_URL_S3", "S3_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    endpoint = _first(variables, *names) or profile.get("endpoint_url")
    use_https = environment.switch("S3_USE_HTTPS", True, variables)
    if not endpoint:
        return None if use_https else f"http://s3.{region}.amazonaws.com"
    if "://" not in endpoint:
        endpoint = f"{'https' if use_https else 'http'}://{endpoint}"
    try:
        url = urllib.parse.urlsplit(endpoint)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not _HEADER_TEXT.fullmatch(endpoint) or re.search(r'[@?#<>"`\\^{|}]', endpoint):
        raise _invalid("The S3 endpoint must be `host[:port]` or an http(s) URL, with no password or query.")
    return endpoint.rstrip("/")


def _certificates(places: Mapping[str, str | None]) -> bytes:
    """All that are in these files and folders, which are given by the names of their settings."""
    found: list[bytes] = []
    for name, place in places.items():
        if place:
            path = Path(place).expanduser()
            with os_errors(f"{name} ({path})"):
                paths = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
                certificates = [each for file in paths for each in _CERTIFICATE.findall(file.read_bytes())]
            if not certificates:
                raise _invalid(f"{name} names {path}, which holds no PEM certificate.")
            found += certificates
    return b"\n".join(dict.fromkeys(found))


def resolve(scheme: str, variables: Variables) -> Settings:
    """For `gs` and `az`, the client reads the `GOOGLE_*` and `AZURE_*` variables itself."""
    store: dict[str, Any] = {}
    endpoint, verify, certificates = None, True, b""
    if scheme == "s3":
        profile = _profile(variables)
        region = _first(variables, "AWS_REGION", "S3_REGION", "AWS_DEFAULT_REGION") or profile.get("region")
        if region and not re.fullmatch(r"[\w-]+", region, re.ASCII):
            raise _invalid(f"{region!r} is not the name of an AWS region.")
        store = {"region": region or "us-east-1", **_credentials(variables, profile)}
        if endpoint := _endpoint(variables, profile, store["region"]):
            store["aws_endpoint_url_s3"] = endpoint  # The client lets nothing override this one.
        verify = environment.switch("S3_VERIFY_SSL", True, variables)
        places = {name: variables.get(name) for name in ("AWS_CA_BUNDLE", "S3_CA_FILE", "S3_CA_PATH")}
        if not places["AWS_CA_BUNDLE"]:
            places["The profile's ca_bundle"] = profile.get("ca_bundle")
        certificates = _certificates(places)
    secrets = [value for name, value in variables.items() if _SECRET_NAME.search(name)]
    secrets += [store.get(name, "") for name in ("secret_access_key", "session_token")]
    return Settings(
        store,
        tuple(sorted({secret for secret in secrets if len(secret) > 3}, key=len, reverse=True)),
        endpoint,
        verify,
        certificates,
        connect_seconds=environment.number("S3_CONNECT_TIMEOUT_MSEC", 5_000, 1, variables) / 1000,
        request_seconds=environment.number("S3_REQUEST_TIMEOUT_MSEC", 60_000, 1, variables) / 1000,
        retry_seconds=environment.number("EVERFLOW_STORAGE_RETRY_SECONDS", 60, 0, variables),
        part_bytes=int(
            environment.number("S3_MULTI_PART_UPLOAD_CHUNK_SIZE", 16 << 20, _SMALLEST_PART, variables)
        ),
    )
