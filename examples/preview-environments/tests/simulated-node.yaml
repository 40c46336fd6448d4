pods:
  - {image: "broken:*", state: failed}
