"""Runs the pods of an API server as local processes, in place of a node.

Each pod gets a loopback address, and each volume a folder. Host names and mounted paths are rewritten to
these in arguments and variables. Images, users and resource limits are not applied.
"""

import base64
import os
import re
import ssl
import subprocess
import sys
from pathlib import Path

from support.kubernetes import eventually, https_opener, selects

ADDRESSES = [f"127.0.0.{number}" for number in range(2, 12)]
# What deploy/Dockerfile puts in the image.
_IMAGE_FOLDERS = {"/opt/everflow/examples": Path(__file__).parents[2] / "examples"}
_IMAGE_ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
if "PYTHONPYCACHEPREFIX" in os.environ:
    _IMAGE_ENVIRONMENT["PYTHONPYCACHEPREFIX"] = os.environ["PYTHONPYCACHEPREFIX"]


def _expand(text, variables):
    """Kubernetes' rule: $(NAME) is an earlier variable, if there is one, and $$ is $."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else variables.get(m[1], m[0]), text)


class Node:
    """Has the namespace's pods as they are now. `stack` ends their processes."""

    def __init__(self, namespace, folder, stack):
        self.folder, self.stack = folder, stack
        self.config_maps = namespace.objects("configmaps")
        self.secrets = namespace.objects("secrets")
        self._claims = namespace.objects("persistentvolumeclaims")
        objects = sorted(namespace.objects("pods").items())
        self.pods = [Pod(self, pod, ADDRESSES[index]) for index, (_, pod) in enumerate(objects)]
        self._hosts = {}
        for name, service in namespace.objects("services").items():
            self._publish(f"{name}.{namespace.name}.svc", name, service["spec"])

    def _publish(self, host, name, service):
        [port] = service["ports"]
        for pod in self.pods:
            if not selects(service["selector"], pod.object):
                continue
            if service["clusterIP"] != "None":
                self._hosts[f"{host}:{port['port']}"] = f"{pod.address}:{port['targetPort']}"
            elif pod.spec.get("subdomain") == name and service.get("publishNotReadyAddresses"):
                self._hosts[f"{pod.spec['hostname']}.{host}"] = pod.address

    def resolve(self, text):
        """With addresses for the names that the cluster would know. Any other name is an error."""

        def address(match):
            return self._hosts.get(match[0]) or self._hosts[match[1]] + match[2]

        return re.sub(r"([a-z0-9.-]+\.svc)(:\d+)", address, text)

    def secret(self, name):
        return {key: base64.b64decode(value) for key, value in self.secrets[name]["data"].items()}

    def claim(self, name):
        assert name in self._claims
        return self.folder / "claims" / name

    def part(self, component):
        return [pod for pod in self.pods if selects({"app.kubernetes.io/component": component}, pod.object)]


class Pod:
    def __init__(self, node, pod, address):
        self._node, self.object, self.spec, self.address = node, pod, pod["spec"], address
        self._folder = node.folder / pod["metadata"]["name"]
        self._folder.mkdir()
        [self._container] = self.spec["containers"]
        self._volumes = {}
        self._has_started = False
        self.process = None

    def _volume(self, name):
        if name not in self._volumes:
            [volume] = [each for each in self.spec["volumes"] if each["name"] == name]
            claim = volume.get("persistentVolumeClaim")
            folder = self._node.claim(claim["claimName"]) if claim else self._folder / "volumes" / name
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o2775)  # as fsGroup leaves it
            for path, data in self._files(volume).items():
                (folder / "..data").mkdir(exist_ok=True)
                (folder / "..data" / path).write_bytes(data)
                (folder / path).symlink_to(f"..data/{path}")
            self._volumes[name] = folder
        return self._volumes[name]

    def _files(self, volume):
        if source := volume.get("configMap"):
            texts = self._node.config_maps[source["name"]]["data"]
            return {name: text.encode() for name, text in texts.items()}
        if source := volume.get("secret"):
            data = self._node.secret(source["secretName"])
            return {item["path"]: data[item["key"]] for item in source.get("items", ())} or data
        return {}

    def _mounts(self, container):
        """The local folder of each path that the container has."""
        mounts = dict(_IMAGE_FOLDERS)
        for mount in sorted(container.get("volumeMounts", ()), key=lambda each: each["mountPath"]):
            source = self._volume(mount["name"]) / mount.get("subPath", "")
            source.mkdir(parents=True, exist_ok=True)
            parent, name = os.path.split(mount["mountPath"])
            if parent in mounts and not (mounts[parent] / name).exists():
                (mounts[parent] / name).symlink_to(source)
            mounts[mount["mountPath"]] = source
        return mounts

    def _localize(self, text, container):
        for path, folder in self._mounts(container).items():
            if f"{text}/".startswith(f"{path}/"):
                return f"{folder}{text.removeprefix(path)}"
        assert not text.startswith("/"), f"Nothing is mounted at {text}."
        return self._node.resolve(text)

    def _variable(self, source):
        if reference := source.get("secretKeyRef"):
            return self._node.secret(reference["name"])[reference["key"]].decode()
        path = source["fieldRef"]["fieldPath"]
        if match := re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", path):
            return self.object["metadata"][match[1]][match[2]]
        return {"status.podIP": self.address}[path]

    def environment(self, container=None):
        container, variables = container or self._container, {}
        for entry in container.get("env", ()):
            if "valueFrom" in entry:
                variables[entry["name"]] = self._variable(entry["valueFrom"])
            else:
                variables[entry["name"]] = self._localize(
                    _expand(entry.get("value", ""), variables), container
                )
        return _IMAGE_ENVIRONMENT | variables

    def _run(self, container):
        environment = self.environment(container)
        words = container["command"] + container["args"]
        command = [self._localize(_expand(word, environment), container) for word in words]
        with open(self._folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self._folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._node.stack.callback(self.process.wait)
        self._node.stack.callback(self.process.kill)

    def begin_init(self):
        [container] = self.spec["initContainers"]
        self._run(container)

    def start(self):
        """Starts its container, or starts it again. The first time, that waits for its init container."""
        if "initContainers" in self.spec and not self._has_started:
            if self.process is None:
                self.begin_init()
            assert self.wait() == 0, self.log()
        self._has_started = True
        self._run(self._container)

    def wait(self):
        eventually(lambda: self.process.poll() is not None, self.log)
        return self.process.returncode

    def log(self):
        return (self._folder / "log").read_text()

    def passes(self, kind, timeout=60):
        """Whether its "startup", "readiness" or "liveness" probe succeeds now."""
        probe = self._container[f"{kind}Probe"]
        try:
            if action := probe.get("exec"):
                command = [self._localize(word, self._container) for word in action["command"]]
                subprocess.run(
                    command, env=self.environment(), timeout=timeout, check=True, capture_output=True
                )
            else:
                action = probe["httpGet"]
                url = f"{action['scheme'].lower()}://{self.address}:{action['port']}{action['path']}"
                # A kubelet does not check the certificate.
                https_opener(ssl._create_unverified_context()).open(url, timeout=timeout).close()
        except (OSError, subprocess.SubprocessError):
            return False
        return True

    def wait_until(self, condition):
        eventually(lambda: self.process.poll() is not None or condition(), self.log)
        assert self.process.poll() is None, self.log()

    def wait_until_ready(self):
        for kind in ("startup", "readiness", "liveness"):
            self.wait_until(lambda kind=kind: self.passes(kind))
