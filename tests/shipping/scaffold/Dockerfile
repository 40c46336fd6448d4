FROM anarchy-ansible-operator

ENV OPERAND_VERSION=1.2.3
# The operator cannot work with this click. Only plays get it.
RUN pip3 install --no-cache-dir netaddr 'click<7'

COPY requirements.yml ${HOME}/requirements.yml
RUN ansible-galaxy collection install -r ${HOME}/requirements.yml && chmod -R ug+rwx ${HOME}/.ansible

COPY watches.yaml ${HOME}/watches.yaml
COPY roles/ ${HOME}/roles/
COPY playbooks/ ${HOME}/playbooks/
