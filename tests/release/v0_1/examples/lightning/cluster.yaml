include: respot.yaml
store: s3://models/examples
defaults: {image: "registry.example/train:1"}
taskcluster: {queue: proj-mt/cpu, control_queue: proj-mt/control}
