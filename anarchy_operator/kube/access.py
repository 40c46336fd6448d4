"""Asks Kubernetes what we may do, so that an optional feature leaves no refusals in the audit log."""

from anarchy_operator.kube.client import KubeClient
from anarchy_operator.resources.kinds import Kind


def may(client: KubeClient, verb: str, kind: Kind, namespace: str | None) -> bool:
    """Without a namespace, in all of them."""
    attributes = {"verb": verb, "group": kind.group, "resource": kind.plural, "namespace": namespace}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    review = client.request("POST", path, body={"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])
