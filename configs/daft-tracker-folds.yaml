# The cross-validation of the default model on its public labels, by speaker.
base: daft-tracker
data:
  folds: 3
  # The dataset does not identify speakers. Each group of recordings may be from one speaker.
  speakers:
    - ["UNZ03*"]
    - [Medium_63fps_swallow, standard s 63fps swallow2, "say_sock_again*"]
    - [05TD1M001, UTI_test_set_015]
