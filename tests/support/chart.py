"""A release of our Helm chart, in a namespace of its own."""

import json
from pathlib import Path

from support.kubernetes import Namespace, eventually

CHART = Path(__file__).parents[2] / "deploy/helm/everflow"


def nested(values):
    """{"a.b": 1} as {"a": {"b": 1}}."""
    result = {}
    for path, value in values.items():
        *parents, last = path.split(".")
        place = result
        for parent in parents:
            place = place.setdefault(parent, {})
        place[last] = value
    return result


class Release(Namespace):
    def __init__(self, cluster, release="demo"):
        super().__init__(cluster)
        self.release = release

    def attempt(self, verb, values, chart=CHART):
        arguments = (verb, self.release, chart, "--namespace", self.name, "--values", "-")
        return self.cluster.helm(*arguments, stdin=json.dumps(nested(values), ensure_ascii=False))

    def apply(self, verb, values, chart=CHART):
        """Installs or upgrades, and gives the pods once the controllers have made them all."""
        result = self.attempt(verb, values, chart)
        assert result.returncode == 0, result.stderr
        return self.settled_pods()

    def run(self, verb, *arguments):
        result = self.cluster.helm(verb, self.release, *arguments, "--namespace", self.name)
        assert result.returncode == 0, result.stderr

    def settled_pods(self):
        eventually(self._has_settled, self.events)
        return list(self.objects("pods").values())

    def _has_settled(self):
        deployments, jobs = self.objects("deployments").values(), self.objects("jobs")
        wanted = sum(each["spec"]["replicas"] for each in deployments)
        wanted += sum(job["spec"]["parallelism"] for job in jobs.values())
        is_current = all(
            each["status"].get("observedGeneration") == each["metadata"]["generation"]
            and each["status"].get("updatedReplicas") == each["spec"]["replicas"]
            for each in deployments
        )
        owners = [pod["metadata"]["ownerReferences"][0] for pod in self.objects("pods").values()]
        has_no_strays = all(owner["kind"] != "Job" or owner["name"] in jobs for owner in owners)
        return is_current and has_no_strays and len(owners) == wanted
