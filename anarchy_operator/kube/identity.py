"""Who Kubernetes takes a client's user to be."""

from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.errors import Forbidden, NotFound

_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def user_name(client: KubeClient) -> str | None:
    """None before Kubernetes 1.28, which still checks the credentials."""
    try:
        review = client.request("POST", _REVIEWS, body={"metadata": {}})
    except (NotFound, Forbidden):
        return None
    return str(review["status"]["userInfo"]["username"])
