"""Fills the caches that any play would fill, above all of compiled patterns, without playing anything.

It must not make a VariableManager, which remembers the command line for the life of the process.
"""

from pathlib import Path

from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.playbook.play import Play
from ansible.template import Templar
from ansible.vars.clean import clean_facts

_FILES = {
    "inventory/hosts": "[some]\nlocalhost ansible_connection=local\n",
    "inventory/more.yml": "all: {hosts: {localhost: {word: a}}}\n",
    "play.yml": """
        hosts: localhost
        gather_facts: false
        tasks:
          - debug: msg="{{ word | default('b') | upper }} {% if word is defined %}c{% endif %}"
          - ansible.builtin.set_fact: {number: "{{ 6 * 7 }}"}
          - ansible.builtin.command: "true"
    """,
}
# Python specialises a function after a few calls, and doing so in a fork would copy its page.
_REPETITIONS = 8


def rehearse(folder: Path) -> None:
    for name, text in _FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for _ in range(_REPETITIONS):
        loader = DataLoader()
        InventoryManager(loader, [str(folder / "inventory")])
        trust = {"trusted_as_template": True} if hasattr(Templar, "evaluate_conditional") else {}
        play = Play.load(loader.load_from_file(str(folder / "play.yml"), **trust), loader=loader)
        for task in play.tasks[0].block:
            Templar(loader, {"word": "a"}).template(task.copy().args)
        clean_facts({"word": "a"})
