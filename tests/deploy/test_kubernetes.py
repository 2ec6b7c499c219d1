"""deploy/kubernetes on a real API server, whose controllers make the pods. There is no kubelet, so
each pod's command runs in a network namespace, with the name, variables and files that its
specification asks for."""

import base64
import json
import re
import shutil

import pytest

from support.etcd import Etcd
from support.external_tools import from_conda
from support.processes import ROOT, eventually
from support.training import TRAIN, weights

pytestmark = pytest.mark.slow

MANIFESTS = ROOT / "deploy" / "kubernetes"
API = "https://127.0.0.1:6443"
KUBECONFIG = f"""
clusters: [{{name: test, cluster: {{server: "{API}", insecure-skip-tls-verify: true}}}}]
users: [{{name: test, user: {{token: test}}}}]
contexts: [{{name: test, context: {{cluster: test, user: test}}}}]
current-context: test
"""
CONTROLLERS = "job,statefulset,serviceaccount,endpointslice"


class Cluster:
    def __init__(self, network, folder):
        self.bin = (
            from_conda("kubernetes", "kubernetes-server", "kubernetes-client", "etcd") / "bin"
        )
        self.network, self.folder = network, folder
        self.control = network.add("control").using(KUBECONFIG=folder / "config", HOME=folder)
        (folder / "config").write_text(KUBECONFIG)
        (folder / "tokens").write_text("test,admin,1,system:masters\n")
        self.control.run("openssl", "genrsa", "-out", folder / "key")
        self.control.start(self.bin / "etcd", "--data-dir", folder / "etcd")
        self.control.start(
            self.bin / "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--advertise-address=10.7.0.1",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder}/tokens",
            f"--service-account-issuer={API}",
            f"--service-account-key-file={folder}/key",
            f"--service-account-signing-key-file={folder}/key",
        )
        eventually(lambda: self.kubectl("get", "--raw=/readyz", code=None).out == "ok", "the API")
        self.control.start(
            self.bin / "kube-controller-manager",
            f"--kubeconfig={folder}/config",
            f"--controllers={CONTROLLERS}",
            "--leader-elect=false",
        )
        self.kubectl("create", "secret", "generic", "muster", f"--from-literal=token={'s' * 32}")

    def kubectl(self, *arguments, **options):
        return self.control.run(self.bin / "kubectl", *arguments, **options)

    def apply(self, manifest, *flags, **options):
        strict = ["--validate=strict", "--warnings-as-errors"]
        return self.kubectl("apply", *strict, "-f", manifest, *flags, **options)

    def get(self, *what):
        return self.kubectl("get", *what, "-o", "json").json

    def pods(self, selector, count):
        def look():
            found = self.get("pods", "-l", selector)["items"]
            return len(found) == count and sorted(found, key=lambda pod: pod["spec"]["hostname"])

        return eventually(look, f"{count} pods")

    def secret(self, name):
        data = self.get("secret", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def variables(self, pod):
        variables = {
            "HOSTNAME": pod["spec"]["hostname"],
            "KUBERNETES_SERVICE_HOST": "10.96.0.1",
        }
        for entry in pod["spec"]["containers"][0].get("env", []):
            source = entry.get("valueFrom", {})
            if reference := source.get("secretKeyRef"):
                value = self.secret(reference["name"])[reference["key"]]
            elif reference := source.get("fieldRef"):
                kind, key = re.fullmatch(
                    r"metadata\.(\w+)\['(.+)'\]", reference["fieldPath"]
                ).groups()
                value = pod["metadata"][kind][key]
            else:
                value = entry["value"]
            variables[entry["name"]] = value
        return variables

    def mounted(self, pod, words):
        """Makes the pod's volumes, and points the paths among `words` at them."""
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        for mount in pod["spec"]["containers"][0]["volumeMounts"]:
            folder = self.folder / f"{pod['metadata']['name']}-{mount['name']}"
            folder.mkdir(exist_ok=True)
            if secret := volumes[mount["name"]].get("secret"):
                for key, value in self.secret(secret["secretName"]).items():
                    (folder / key).write_text(value)
                    (folder / key).chmod(secret["defaultMode"])
            words = [re.sub(f"^{mount['mountPath']}", str(folder), word) for word in words]
        return words

    def start(self, pod, store=None, entrypoint=(), hosts=None):
        """Returns the pod's process. The Service's name resolves to the host of `store`, and the
        names in `hosts` to their addresses."""
        node = self.network.add(pod["spec"]["hostname"])
        node.add_hosts_entry("muster", (store.node if store else node).address)
        for name, address in (hosts or {}).items():
            node.add_hosts_entry(name, address)
        container = pod["spec"]["containers"][0]
        words = [*container.get("command", entrypoint), *container.get("args", [])]
        process = node.start(*self.mounted(pod, words), env=self.variables(pod), cwd=self.folder)
        process.node = node
        return process

    def start_store(self):
        self.apply(MANIFESTS / "store.yaml")
        (pod,) = self.pods("app=muster", 1)
        store = self.start(pod, entrypoint=["muster"])
        store.expect("MUSTER_ADDR=")
        return pod, store

    def report(self, pod, status):
        """Sets the pod's status, as the kubelet would."""
        patch = ["--subresource=status", "--patch", json.dumps({"status": status})]
        self.kubectl("patch", "pod", pod["metadata"]["name"], *patch)

    def report_exit(self, pod, code, **status):
        container = {"name": "train", "state": {"terminated": {"exitCode": code}}}
        phase = "Failed" if code else "Succeeded"
        self.report(pod, {"phase": phase, "containerStatuses": [container], **status})

    def await_job(self, condition):
        self.kubectl("wait", f"--for=condition={condition}", "--timeout=100s", "job/train")


@pytest.fixture
def cluster(network, tmp_path):
    return Cluster(network, tmp_path)


def test_the_store_is_admitted_as_restricted_and_answers_its_probes(cluster):
    rules = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    cluster.kubectl("label", "namespace", "default", *rules)
    misspelt = (MANIFESTS / "store.yaml").read_text().replace("periodSeconds", "period")
    assert "unknown field" in cluster.apply("-", stdin=misspelt.encode(), code=1).err

    pod, store = cluster.start_store()
    container = pod["spec"]["containers"][0]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    service = cluster.get("service", "muster")["spec"]
    # Only the name of a headless Service leads to every port of the pod, the jobs' included.
    assert service["clusterIP"] == "None"
    assert service["selector"].items() <= pod["metadata"]["labels"].items()
    assert ports[service["ports"][0]["targetPort"]] == service["ports"][0]["port"]
    for probe in ("readinessProbe", "startupProbe", "livenessProbe"):
        request = container[probe]["httpGet"]
        url = f"http://{store.node.address}:{ports[request['port']]}{request['path']}"
        cluster.control.run("curl", "--fail", url)
    cluster.control.run("muster", "list", "--addr", store.node.address, code=6)

    # A pod that replaces it has the same volume, and so the same keys.
    user = cluster.control.using(MUSTER_TOKEN=cluster.secret("muster")["token"])
    user.run("muster", "set", "kept", "yes", "--addr", store.node.address)
    variables = user.run("muster", "env", "--job=j", "--json", "--addr", store.node.address).json
    assert 29401 <= int(variables["variables"]["MASTER_PORT"]) <= 29499
    store.signal(15)
    assert all(json.loads(line) for line in store.finish().err.splitlines())
    _, store = cluster.start_store()
    assert user.run("muster", "get", "kept", "--addr", store.node.address).out.strip() == "yes"


def test_the_replicated_stores_service_follows_the_active_pod(cluster, network, tmp_path):
    rules = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    cluster.kubectl("label", "namespace", "default", *rules)
    members = [network.add() for _ in range(3)]
    Etcd(members, tmp_path).start()
    hosts = {f"etcd-{index}.etcd": node.address for index, node in enumerate(members)}
    cluster.apply(MANIFESTS / "replicated-store.yaml")
    pods = cluster.pods("app=muster", 3)
    stores = []
    for pod in pods:
        stores.append(cluster.start(pod, entrypoint=["muster"], hosts=hosts))
        stores[-1].expect("MUSTER_ADDR=")

    def ready_addresses(service):
        """Probes the pods as the kubelet would, and returns where the Service then leads."""
        for pod, store in zip(pods, stores, strict=True):
            path = pod["spec"]["containers"][0]["readinessProbe"]["httpGet"]["path"]
            url = f"http://{store.node.address}:29400{path}"
            is_ready = cluster.control.run("curl", "--fail", url, code=None).popen.returncode == 0
            conditions = [{"type": "Ready", "status": str(is_ready)}]
            ip = store.node.address
            status = {"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}]}
            cluster.report(pod, status | {"conditions": conditions})
        slices = cluster.get("endpointslices", "-l", f"kubernetes.io/service-name={service}")
        endpoints = [each for item in slices["items"] for each in item["endpoints"] or []]
        return sorted(each["addresses"][0] for each in endpoints if each["conditions"]["ready"])

    # The controller lists only pods that are bound to a node.
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}}
    cluster.kubectl("create", "-f", "-", stdin=json.dumps(node).encode())
    for pod in pods:
        name = {"name": pod["metadata"]["name"]}
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": name}
        binding["target"] = {"name": "node"}
        cluster.kubectl("create", "-f", "-", stdin=json.dumps(binding).encode())

    addresses = [store.node.address for store in stores]
    eventually(lambda: ready_addresses("muster") == addresses[:1], "the active pod alone")
    eventually(lambda: ready_addresses("muster-all") == sorted(addresses), "every pod")
    user = cluster.control.using(MUSTER_TOKEN=cluster.secret("muster")["token"])
    user.run("muster", "set", "kept", "yes", "--addr", addresses[0])
    stores[0].kill()
    (successor,) = eventually(
        lambda: set(ready_addresses("muster")) - {addresses[0]}, "a successor"
    )
    assert user.run("muster", "get", "kept", "--addr", successor).out == "yes"


def test_the_job_checks_then_trains(cluster, tmp_path):
    shutil.copy(TRAIN, tmp_path)
    _, store = cluster.start_store()
    cluster.apply(MANIFESTS / "job.yaml")
    pods = cluster.pods("job-name=train", 2)
    processes = [cluster.start(pod, store) for pod in reversed(pods)][::-1]
    weights(processes)
    for index, (pod, process) in enumerate(zip(pods, processes, strict=True)):
        assert "healthy" in process.err
        assert process.out.startswith(f"rank {index} of 2")
        cluster.report_exit(pod, 0)
    cluster.await_job("Complete")


@pytest.mark.parametrize("cause", ["evicted", "deleted"])
def test_a_pod_that_goes_is_replaced_and_a_failed_run_fails_the_job(cluster, tmp_path, cause):
    (tmp_path / "train.py").write_text(
        "import os, time\n"
        "print('up', flush=True)\n"
        "while not os.path.exists('fail'): time.sleep(0.05)\n"
        "exit(7)\n"
    )
    _, store = cluster.start_store()
    cluster.apply(MANIFESTS / "job.yaml")
    pods = cluster.pods("job-name=train", 2)
    survivor, evicted = (cluster.start(pod, store) for pod in pods)
    for process in (survivor, evicted):
        process.expect("(?m)^up$")

    # A pod that is deleted by hand gets no condition, so only its exit code can show why it ended.
    conditions = [{"type": "DisruptionTarget", "status": "True"}] if cause == "evicted" else []
    if cause == "deleted":
        cluster.kubectl("delete", "pod", pods[1]["metadata"]["name"], "--wait=false")
    evicted.signal(15)
    cluster.report_exit(pods[1], evicted.finish(None).popen.returncode, conditions=conditions)
    names = {pod["metadata"]["name"] for pod in pods}

    def new_pods():
        assert not cluster.get("job", "train")["status"].get("conditions"), "the Job has ended"
        return [
            p
            for p in cluster.get("pods", "-l", "job-name=train")["items"]
            if p["metadata"]["name"] not in names
        ]

    (new,) = eventually(new_pods, "a new pod")
    replacement = cluster.start(new, store)
    replacement.expect("(?m)^up$")
    survivor.expect("(?m)^up$", count=2)

    (tmp_path / "fail").touch()
    replacement.finish(1)
    # One pod's exit fails the Job, whose controller then deletes the other pod.
    cluster.report_exit(pods[0], survivor.finish(1).popen.returncode)
    cluster.await_job("Failed")
