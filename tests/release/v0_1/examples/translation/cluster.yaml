include: respot.yaml
store: s3://models/examples
defaults: {image: "registry.example/train:1"}
