# The bundled `daft-net`: the paper's network at width 16, with a longer training recipe.
base: daft-net
model:
  width: 16
data:
  # The release test set, which is excluded from training.
  test_folders: ["UTI_test_set_00[2468]", "UTI_test_set_01[046]", "UTI_test_set_02[024]", GP3002,
    GP6002, M03_10mlThin_03, P10_100mlSpark, coal_stone_rope_show_owe]
  validation_fraction: 0
  passes_per_epoch: 4
augment:
  rotation_degrees: 12
  zoom: 0.35
optimizer:
  name: muon
  learning_rate: 0.006
  schedule: cosine
  weight_decay: 0.3
loss:
  dice: 0.5
epochs: 40
patience: null
