# The recipe behind the figures for localisation: ESC-10's sounds in ambisonic rooms. Folds 4 and 5 are never trained on.
# First: synthkit fetch esc10
name: esc10-seld
seed: 1
audio: {sample_rate: 24000, duration: 5, array: foa}
splits: {train: 20000, validate: 300, test: 1000}
banks:
  sounds:
    manifest: esc10
    split: {by: fold, train: [1, 2, 3], validate: [4], test: [5]}
scenes:
  statistical: &scene
    background: {noise: pink, loudness: -50}
    events:
      - &still
        bank: sounds
        count: {integers: [1, 2]}
        duration: {uniform: [0.5, 4]}
        snr: {uniform: [6, 30]}
        pitch: {uniform: [-3, 3]}
        stretch: {uniform: [0.8, 1.2]}
        position: &place {elevation: {uniform: [-40, 40]}, distance: {uniform: [1, 3]}}
      - <<: *still
        position: {<<: *place, speed: {uniform: [-40, 40]}}
    max_polyphony: 3
    min_angle: 20
    room: {rt60: {uniform: [0.3, 0.9]}, drr: {uniform: [-3, 6]}}
  shoebox:
    <<: *scene
    room:
      shoebox: {size: [{uniform: [6, 10]}, {uniform: [5, 8]}, {uniform: [3, 4.5]}], rt60: {uniform: [0.3, 0.7]}}
labels: {mode: activity}
train: {model: seld}
