# The joint scene-and-event method on real recordings: each scene has its own ambience and likely events.
# First: synthkit fetch esc10. Then give your own ambiences, in a folder for each scene: --set banks.places.path=FOLDER
name: esc10-scenes
seed: 1
audio: {sample_rate: 22050, duration: 30}
splits: {train: 700, validate: 100, test: 200}
banks:
  sounds:
    manifest: esc10
    split: {by: fold, train: [1, 2, 3], validate: [4], test: [5]}
  # One or two recordings per scene, so scene accuracy here measures telling recordings apart, not new places.
  places: {path: backgrounds, split: time}
scenes:
  farm:
    background: {bank: places, labels: [farm], loudness: -45}
    max_polyphony: 3
    events:
      - &events
        bank: sounds
        labels: [rooster, dog_bark, chainsaw, rain]
        count: {integers: [1, 15]}
        duration: {uniform: [1, 4]}
        onset: {normal: {mean: 15, std: 7.5}}
        snr: {uniform: [-15, 15]}
        pitch: {uniform: [-3, 3]}
        stretch: {uniform: [0.8, 1.15]}
  forest:
    background: {bank: places, labels: [forest], loudness: -45}
    max_polyphony: 3
    events:
      - {<<: *events, labels: [chainsaw, fire_crackling, rain, helicopter]}
  beach:
    background: {bank: places, labels: [beach], loudness: -45}
    max_polyphony: 3
    events:
      - {<<: *events, labels: [dog_bark, baby_cry, helicopter, fire_crackling]}
  construction:
    background: {bank: places, labels: [construction], loudness: -45}
    max_polyphony: 3
    events:
      - {<<: *events, labels: [chainsaw, helicopter, person_sneeze, dog_bark]}
  night:
    background: {bank: places, labels: [night], loudness: -45}
    max_polyphony: 3
    events:
      - {<<: *events, labels: [clock_tick, baby_cry, person_sneeze, rooster]}
augment:
  splits: [train, validate, test]
  copies: 2
  steps:
    - pitch_shift: {semitones: {uniform: [-6, 6]}}
