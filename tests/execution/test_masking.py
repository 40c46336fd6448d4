import base64
import copy
import json

import pytest
import yaml

from anarchy_operator.resources.masking import MASK, Masker, secret_strings


def encode(text):
    return base64.b64encode(text.encode()).decode()


@pytest.fixture(params=[0, 300], ids=["few-secrets", "many-secrets"])
def masker(request):
    return lambda *secrets: Masker([*secrets, *(f"unrelated-{n}" for n in range(request.param))])


def test_secret_strings_are_the_leaves():
    assert list(secret_strings({"key": ["a", {"b": 12}], "c": True, "d": None, "e": 1.5})) == [
        "a",
        "12",
        "1.5",
    ]


def test_only_secrets_of_eight_characters_or_more_are_masked(masker):
    assert masker("1234567", "abcdefgh", "").text("1234567 abcdefgh") == f"1234567 {MASK}"


def test_overlapping_secrets_leave_no_part(masker):
    assert masker("abcdefgh", "efghijkl", "abcdefgh-and-more").text("<abcdefghijkl>") == f"<{MASK}>"
    assert masker("abcdefgh", "abcdefgh-and-more").text("abcdefgh-and-more") == MASK


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        repr,
        encode,
        lambda text: json.dumps(text, ensure_ascii=False),
        lambda text: json.dumps(json.dumps(text)),
        lambda text: json.dumps(text.splitlines()),
    ],
)
def test_the_ways_in_which_a_secret_gets_printed(masker, spell):
    secret = "s3cret \"é\" one\n  s3cret \\ 'two'"

    masked = masker(secret).text(spell(secret))

    assert MASK in masked
    assert "s3cret" not in masked


def test_keys_names_structure_and_directives_stay():
    word = "successful"
    thing = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": word, "labels": {word: word}}}
    task = {"name": word, "action": word, "start": word, "hosts": {word: {"result": [thing, 12345678]}}}
    result = {
        "status": word,
        "statusMessage": word,
        "finishAction": {"state": word},
        "ansibleRun": {"plays": [{"start": word, "tasks": [task]}]},
    }
    original = copy.deepcopy(result)

    masked = Masker([word, "12345678"]).result(result)

    assert result == original
    result["statusMessage"] = task["name"] = thing["metadata"]["labels"][word] = MASK
    task["hosts"][word]["result"][1] = MASK
    assert masked == result


@pytest.mark.parametrize(
    "wrap",
    [
        lambda secret: {"kind": "Secret", **secret},
        lambda secret: {"kind": "SecretList", "items": [secret]},
        lambda secret: json.dumps({"kind": "Secret", **secret}),
        lambda secret: {"kind": "Secret", "state": "present", "definition": secret},
        lambda secret: yaml.dump({"kind": "List", "items": [{"kind": "Secret", **secret}]}),
        lambda secret: (
            "---\n{{ broken\n---\n" + yaml.dump({"kind": "Secret", **secret}).replace("\n", "\r\n")
        ),
        lambda secret: "loop: &loop [*loop]\n" + yaml.dump({"kind": "Secret", **secret}),
    ],
)
def test_the_data_of_a_secret_is_masked_wherever_else_it_appears(wrap):
    secret = {"metadata": {"name": "database"}, "data": {"password": encode("hunter2-hunter2")}}
    result = {"ansibleRun": {"found": wrap(secret)}, "statusMessage": "refused hunter2-hunter2"}

    masked = Masker([]).result(result)

    assert masked["statusMessage"] == f"refused {MASK}"
    assert encode("hunter2-hunter2") not in json.dumps(masked)
    assert "database" in json.dumps(masked)
    assert Masker([]).result(masked) == masked


def test_short_data_of_a_secret_is_masked_in_place():
    applied = "kubectl.kubernetes.io/last-applied-configuration"
    secret = {"kind": "Secret", "metadata": {"annotations": {applied: "pin: 1"}}, "stringData": {"pin": "1"}}

    assert Masker([]).value(secret) == {
        "kind": "Secret",
        "metadata": {"annotations": {applied: MASK}},
        "stringData": {"pin": MASK},
    }


def test_the_token_of_a_newly_scheduled_action_is_masked():
    result = {"ansibleRun": {"spec": {"callbackToken": "fresh-token"}}, "output": "Bearer fresh-token"}

    assert "fresh-token" not in json.dumps(Masker([]).result(result))
