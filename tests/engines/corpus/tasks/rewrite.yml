- debug: {msg: "{{ 'rewritten.yml' is exists }}"}
- shell: "echo 'rewritten: {{ item }}' > rewritten.yml"
- include_vars: rewritten.yml
- command: rm rewritten.yml
  when: item == 'after'
