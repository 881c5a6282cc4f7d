# Only to name your image in one place. Each file also stands alone. See docs/clusters.md.
resources: [workers.yaml, dashboard.yaml, submit.yaml]
images:
  - {name: tune, newName: registry.example.com/tune, newTag: latest}
