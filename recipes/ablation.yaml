# Which augmentation helps? Each condition is trained for each seed, and scored on one fixed test set.
# The test events keep their recorded pitch and pace, as a detector would meet them.
# The starter bank's sounds are synthetic. For ESC-10: synthkit fetch esc10, then --set banks.sounds.manifest=esc10
name: ablation
seed: 1
audio: {sample_rate: 16000, duration: 5}
splits: {train: 2000, validate: 150, test: 300}
banks:
  sounds:
    starter: events
    split: {by: fold, train: [1, 2, 3], validate: [4], test: [5]}
scenes:
  anywhere:
    background: {noise: brown, loudness: -50}
    events:
      - bank: sounds
        count: {integers: [1, 3]}
        duration: {uniform: [0.5, 2]}
        snr: {uniform: [3, 24]}
    empty: 0.05
    room: {rt60: {uniform: [0.15, 0.5]}}
train: {steps: 200}
benchmark:
  seeds: [0, 1, 2]
  factors:
    augmentation:
      changes: train
      conditions:
        none: {train.augment: {}}
        pitch and stretch:
          scenes.*.events.*.pitch: &pitch {uniform: [-2, 2]}
          scenes.*.events.*.stretch: &stretch {uniform: [0.85, 1.15]}
          train.augment: {}
        filtering: {}  # of the features; the model's default
        both:
          scenes.*.events.*.pitch: *pitch
          scenes.*.events.*.stretch: *stretch
