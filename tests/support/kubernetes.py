"""A real Kubernetes API server with etcd and the controllers, on loopback. With no nodes, no pod runs."""

import contextlib
import json
import os
import secrets
import ssl
import subprocess
import time
import urllib.error
import urllib.request

from support.processes import free_port

_CONTROLLERS = "job,deployment,replicaset,serviceaccount,garbagecollector,pvc-protection"
_GROUPS = {"deployments": "apis/apps", "jobs": "apis/batch", "networkpolicies": "apis/networking.k8s.io"}


def eventually(condition, describe, seconds=150):
    """The first true result of `condition`. `describe` gives the message if none comes."""
    start = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - start
        assert waited < seconds, describe()
        time.sleep(0.1 + min(waited / 4, 2))  # Asking takes CPU time from what is awaited.
    return result


def https_opener(context):
    return urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )


class Cluster:
    """`stack` ends its processes."""

    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self._token = secrets.token_hex(16)
        self._authority = folder / "certs/apiserver.crt"
        self._kubeconfig = folder / "kubeconfig"
        # Nothing of the user's own: no kubeconfig, plugins or proxy.
        self._environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        port = free_port()
        self._url = f"https://127.0.0.1:{port}"
        self._write_credentials()
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._start(
            f"etcd --data-dir etcd --listen-client-urls {store} --advertise-client-urls {store} "
            f"--listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        )
        server = self._start(
            f"kube-apiserver --etcd-servers {store} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 "
            f"--secure-port {port} --endpoint-reconciler-type none --cert-dir certs "
            "--token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/24 "
            "--service-account-issuer https://localhost --service-account-key-file accounts.key "
            "--service-account-signing-key-file accounts.key"
        )
        log = (folder / "kube-apiserver.log").read_text
        eventually(lambda: server.poll() is not None or self._is_ready(), log)
        assert server.poll() is None, log()
        self._start(
            "kube-controller-manager --kubeconfig kubeconfig --secure-port 0 --leader-elect=false "
            f"--kube-api-qps 500 --kube-api-burst 500 --controllers {_CONTROLLERS}"
        )

    def _write_credentials(self):
        key = ["openssl", "genrsa", "-out", self._folder / "accounts.key", "2048"]
        subprocess.run(key, check=True, capture_output=True)
        (self._folder / "tokens.csv").write_text(f"{self._token},admin,1,system:masters\n")
        server = {"server": self._url, "certificate-authority": str(self._authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._kubeconfig.touch(0o600)
        self._kubeconfig.write_text(json.dumps(config))

    def _start(self, command):
        words = command.split()
        with open(self._folder / f"{words[0]}.log", "wb") as log:
            process = subprocess.Popen(words, cwd=self._folder, env=self._environment, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def _is_ready(self):
        with contextlib.suppress(OSError):
            self._opener = https_opener(ssl.create_default_context(cafile=self._authority))
            return self._send("GET", "readyz") == b"ok"
        return False

    def _send(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self._url}/{path}", data, headers, method=method)
        with self._opener.open(request, timeout=60) as reply:
            return reply.read()

    def request(self, method, path, body=None):
        try:
            return json.loads(self._send(method, path, body))
        except urllib.error.HTTPError as error:
            raise AssertionError(error.read().decode()) from None

    def helm(self, *arguments, stdin=None):
        command = ["helm", "--kubeconfig", self._kubeconfig, *arguments]
        return subprocess.run(command, env=self._environment, input=stdin, capture_output=True, text=True)


class Namespace:
    """A new one, which admits only pods of the `restricted` Pod Security level."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.name = f"test-{secrets.token_hex(4)}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.request("POST", "api/v1/namespaces", {"metadata": {"name": self.name, "labels": labels}})
        eventually(lambda: self.objects("serviceaccounts"), lambda: "The controllers have not started.")

    def _path(self, kind):
        return f"{_GROUPS.get(kind, 'api')}/v1/namespaces/{self.name}/{kind}"

    def objects(self, kind):
        """By name, without those that are being deleted."""
        items = self.cluster.request("GET", self._path(kind))["items"]
        return {
            each["metadata"]["name"]: each for each in items if "deletionTimestamp" not in each["metadata"]
        }

    def create(self, kind, name, **fields):
        return self.cluster.request("POST", self._path(kind), {"metadata": {"name": name}, **fields})

    def set_status(self, kind, name, **status):
        self.cluster.request("PATCH", f"{self._path(kind)}/{name}/status", {"status": status})

    def events(self):
        return "\n".join(event["message"] for event in self.objects("events").values())


def selects(labels, thing):
    return labels.items() <= thing["metadata"]["labels"].items()
