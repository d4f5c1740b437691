"""The chart on a real API server, whose namespaces admit only `restricted` pods."""

import json
import re
import shutil

import pytest

from everflow._src.core.version import EVERFLOW_VERSION
from support.chart import CHART, Release, nested
from support.kubernetes import eventually, selects

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600)]

CLAIMS = "persistentvolumeclaims"
DASK = {"dask.enabled": True, "dask.insecure": True}
TLS = {"dask.enabled": True, "tls.certSecret": "certificate"}
TRUSTED = {"trustedCertsSecret": "authorities"}
OUTSIDE = {"minio.enabled": False, "s3.endpoint": "https://s3.invalid", "s3.credentialsSecret": "keys"}
CUSTOM = {
    "storageClass": "fast",
    "size": "3Gi",
    "accessMode": "ReadWriteOnce",
    "subPath": "team: a/#1",
    "annotations": {"backup": "true", "note": 'a: "b"\n{{ c }}', "helm.sh/resource-policy": "delete"},
}
DEFAULT_CLAIMS = {"minio": ("50Gi", "ReadWriteOnce"), "checkpoints": ("10Gi", "ReadWriteMany")}

# MinIO's persistence, that of the checkpoints, and the rest. Each volume gets every choice.
CHOICES = {
    "defaults": ({}, {}, {}),
    "no TLS": ({"enabled": False}, CUSTOM, DASK),
    "certificate": (CUSTOM, {"existingClaim": "mine", "subPath": "b"}, TLS),
    "trusted": ({"existingClaim": "mine"}, {"storageClass": "-"}, TRUSTED),
    "both": ({"storageClass": "-"}, {"enabled": False, "existingClaim": "mine"}, TLS | TRUSTED),
    "outside store": (None, {}, OUTSIDE | TLS | TRUSTED),
}


def component(pod):
    return pod["metadata"]["labels"]["app.kubernetes.io/component"]


def identities(objects):
    return {each["metadata"]["uid"] for each in objects}


@pytest.fixture(scope="module")
def next_chart(tmp_path_factory):
    """The same chart with a later version."""
    folder = shutil.copytree(CHART, tmp_path_factory.mktemp("chart") / "everflow")
    description = folder / "Chart.yaml"
    description.write_text(re.sub(r"(?m)^(version|appVersion): .*", r"\1: 99.0.0", description.read_text()))
    return folder


def check_volume(release, pods, part, persistence):
    claim = release.objects(CLAIMS).get(f"demo-{part}")
    if not persistence.get("enabled", True):
        source = {"emptyDir": {}}
    else:
        source = {"persistentVolumeClaim": {"claimName": persistence.get("existingClaim", f"demo-{part}")}}
    users = [pod["spec"] for pod in pods if (component(pod) == "minio") == (part == "minio")]
    assert users
    for spec in users:
        assert {"name": part, **source} in spec["volumes"]
        [mount] = [each for each in spec["containers"][0]["volumeMounts"] if each["name"] == part]
        assert mount.get("subPath") == persistence.get("subPath")
    if "emptyDir" in source or "existingClaim" in persistence:
        assert claim is None
        return
    size, mode = DEFAULT_CLAIMS[part]
    assert claim["spec"]["resources"]["requests"]["storage"] == persistence.get("size", size)
    assert claim["spec"]["accessModes"] == [persistence.get("accessMode", mode)]
    expected_class = {None: None, "-": "", "fast": "fast"}[persistence.get("storageClass")]
    assert claim["spec"].get("storageClassName") == expected_class
    annotations = persistence.get("annotations", {}) | {"helm.sh/resource-policy": "keep"}
    assert annotations.items() <= claim["metadata"]["annotations"].items()


def check_pods(pods, values, version):
    secrets = {values.get("tls.certSecret"), values.get("trustedCertsSecret")} - {None}
    for pod in pods:
        spec = pod["spec"]
        assert {each["secret"]["secretName"] for each in spec["volumes"] if "secret" in each} == secrets
        for container in spec["containers"] + spec.get("initContainers", []):
            assert container["resources"]["requests"]["cpu"] and container["resources"]["limits"]["memory"]
            assert component(pod) == "minio" or container["image"] == f"everflow:{version}"


@pytest.mark.parametrize("choice", CHOICES)
def test_install_upgrade_and_uninstall(release, next_chart, choice):
    minio, checkpoints, values = CHOICES[choice]
    volumes = {"checkpoints": checkpoints} | ({} if minio is None else {"minio": minio})
    values = values | {f"{part}.persistence": persistence for part, persistence in volumes.items()}
    size = {"requests": {"storage": "1Gi"}}
    release.create(CLAIMS, "mine", spec={"accessModes": ["ReadWriteMany"], "resources": size})
    servers = [] if minio is None else ["minio"]
    if "dask.enabled" in values:
        servers += ["scheduler", "dask-worker", "dask-worker"]

    def check(pods, workers, version):
        assert sorted(map(component, pods)) == sorted(servers + ["training"] * workers)
        check_pods(pods, values, version)
        for part, persistence in volumes.items():
            check_volume(release, pods, part, persistence)

    check(release.apply("install", values), 2, EVERFLOW_VERSION)
    claims = release.objects(CLAIMS)
    assert claims.keys() <= {"mine", *(f"demo-{part}" for part in volumes)}
    changes = {"training.workers": 3, "training.port": 3333, "minio.port": 9100, "env.A": "b"}
    check(release.apply("upgrade", values | changes, next_chart), 3, "99.0.0")

    release.run("uninstall")
    assert release.settled_pods() == []
    for kind in ("services", "secrets", "networkpolicies"):
        assert release.objects(kind) == {}
    assert identities(release.objects(CLAIMS).values()) == identities(claims.values())


def test_every_choice_can_follow_another_and_the_claims_stay(release):
    release.apply("install", {})
    claims = identities(release.objects(CLAIMS).values())
    others = {"minio.persistence.enabled": False, "checkpoints.persistence.existingClaim": "mine"}
    check_pods(release.apply("upgrade", others | TLS | TRUSTED), TLS | TRUSTED, EVERFLOW_VERSION)
    release.apply("upgrade", OUTSIDE | DASK | {"training.enabled": False})
    release.run("rollback", "1")
    assert sorted(map(component, release.settled_pods())) == ["minio", "training", "training"]
    release.run("uninstall")
    release.apply("install", {})
    assert identities(release.objects(CLAIMS).values()) == claims


def test_an_upgrade_replaces_only_what_it_changes(release, next_chart):
    def kept(values, chart=CHART):
        before = identities(release.objects("pods").values())
        pods = release.apply("upgrade", base | values, chart)
        return sorted(component(pod) for pod in pods if pod["metadata"]["uid"] in before)

    base = DASK | {"image.tag": "mine", "dask.workers.replicas": 1, "files": {"train.py": "1"}}
    release.apply("install", base)
    keys = release.objects("secrets")["demo-s3"]["data"]
    everything = ["dask-worker", "minio", "scheduler", "training", "training"]
    assert kept({"dask.workers.replicas": 2}, next_chart) == everything
    assert kept({"files": {"train.py": "2"}}) == ["minio"]
    assert release.objects("secrets")["demo-s3"]["data"] == keys


def test_a_claim_that_cannot_change_stops_the_upgrade_before_it_begins(release):
    values = {"minio.persistence.storageClass": "fast"}
    release.apply("install", values)
    jobs = release.objects("jobs").keys()
    for change in ({"minio.persistence.storageClass": ""}, {"minio.persistence.accessMode": "ReadWriteMany"}):
        result = release.attempt("upgrade", values | change | {"training.workers": 3})
        assert 'demo-minio was made with "storageClass=fast accessMode=ReadWriteOnce"' in result.stderr
    assert release.objects("jobs").keys() == jobs


def test_the_job_fails_only_beyond_its_restarts(release):
    pods = release.apply("install", {"minio.enabled": False, "training.maxRestarts": 2})

    def status():
        [job] = release.objects("jobs").values()
        return job["status"]

    def report(pod, restarts):
        container = {"name": "worker", "restartCount": restarts, "image": "", "imageID": "", "ready": True}
        ready = [{"type": "Ready", "status": "True"}]
        name = pod["metadata"]["name"]
        release.set_status("pods", name, phase="Running", conditions=ready, containerStatuses=[container])

    for pod in pods:
        report(pod, 2)
    eventually(lambda: status().get("ready") == 2, status)
    assert "conditions" not in status()
    report(pods[1], 3)
    assert eventually(lambda: status().get("conditions"), status)[0]["reason"] == "BackoffLimitExceeded"


def test_a_pod_that_is_not_restricted_would_be_refused(release):
    assert release.attempt("install", {"securityContext.allowPrivilegeEscalation": True}).returncode == 0
    eventually(lambda: 'violates PodSecurity "restricted' in release.events(), release.events)
    assert release.objects("pods") == {}


def test_network_policies_admit_the_release_and_the_named_clients(release):
    client = {"podSelector": {"matchLabels": {"role": "notebook"}}}
    pods = {
        component(pod): pod for pod in release.apply("install", DASK | {"networkPolicy.clients": [client]})
    }
    other_release = pods["training"]["metadata"]["labels"] | {"app.kubernetes.io/instance": "other"}
    sources = pods | {
        "notebook": {"metadata": {"labels": {"role": "notebook"}}},
        "stranger": {"metadata": {"labels": other_release}},
    }
    policies = [each["spec"] for each in release.objects("networkpolicies").values()]
    for name, pod in pods.items():
        [policy] = [each for each in policies if selects(each["podSelector"]["matchLabels"], pod)]
        [rule] = policy["ingress"]
        peers = [peer["podSelector"]["matchLabels"] for peer in rule["from"]]
        admitted = {key for key, source in sources.items() if any(selects(peer, source) for peer in peers)}
        ports = [each["port"] for each in rule.get("ports", ())]
        if name == "training":
            assert (admitted, ports) == ({"training"}, [])
        else:
            assert admitted == {*pods, "notebook"}
            assert ports == [pod["spec"]["containers"][0]["ports"][0]["containerPort"]]


@pytest.mark.parametrize("name", ["1." + "5" * 51, "a" * 36])
def test_any_release_name_and_the_optional_values_are_accepted(cluster, name):
    release = Release(cluster, name)
    release.create("serviceaccounts", "123")
    toleration = {"key": "gpu", "operator": "Exists"}
    values = {
        "serviceAccountName": "123",
        "imagePullSecrets": ["true"],
        "networkPolicy.enabled": False,
        "training.nodeSelector": {"pool": "on"},
        "training.tolerations": [toleration],
        "training.livenessProbe": {"exec": {"command": ["true"]}},
    }
    spec = next(
        pod["spec"] for pod in release.apply("install", DASK | values) if component(pod) == "training"
    )
    assert (spec["serviceAccountName"], spec["imagePullSecrets"]) == ("123", [{"name": "true"}])
    assert spec["nodeSelector"] == {"pool": "on"} and toleration in spec["tolerations"]
    assert spec["containers"][0]["livenessProbe"]["exec"] == {"command": ["true"]}
    assert release.objects("networkpolicies") == {}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"dask.enabled": True}, "Set tls.certSecret for mutual TLS, or dask.insecure=true"),
        (TLS | DASK, "dask.insecure must be false"),
        ({"s3.endpoint": "https://s3.invalid"}, "minio.enabled must be false"),
        ({"checkpoints.persistence.accessMode": "ReadWriteOncePod"}, "Several pods mount"),
        ({"minio.persistence.storageclass": "fast"}, "storageclass"),
        ({"minio.persistence.size": "10 GB"}, "/minio/persistence/size"),
        ({"checkpoints.persistence.subPath": "a/../.."}, "/checkpoints/persistence/subPath"),
        ({"minio.buckets": ["a; b"]}, "/minio/buckets/0"),
        ({"training.workers": 0}, "/training/workers"),
        ({"training.program": "train.py --fast"}, "/training/program"),
        ({"env.TF_CONFIG": "{}"}, "TF_CONFIG"),
        ({"tls.certSecret": "a\nb: c"}, "/tls/certSecret"),
    ],
)
def test_bad_values_are_refused_by_name(cluster, values, message):
    result = cluster.helm("template", CHART, "--values", "-", stdin=json.dumps(nested(values)))
    assert result.returncode and message in result.stderr
