# Detection with localisation in first-order ambisonics, on the starter bank, which needs no download.
# Its sounds are synthetic, so its scores say nothing about real audio.
name: seld
seed: 1
audio: {sample_rate: 24000, duration: 5, array: foa}  # or tetra, or stereo
splits: {train: 400, validate: 100, test: 100}
banks:
  sounds:
    starter: events
    split: {by: fold, train: [1, 2, 3], validate: [4], test: [5]}
scenes:
  room:
    background: {noise: pink, loudness: -50}
    events:
      - &still
        bank: sounds
        count: {integers: [1, 2]}
        snr: {uniform: [6, 30]}
        pitch: {uniform: [-2, 2]}
        position: &place {elevation: {uniform: [-40, 40]}, distance: {uniform: [1, 3]}}
      - <<: *still
        count: {integers: [0, 2]}
        position: {<<: *place, speed: {uniform: [-40, 40]}}  # degrees of azimuth a second
    empty: 0.05
    max_polyphony: 3
    min_angle: 20
    room: {rt60: {uniform: [0.2, 0.8]}}
train: {model: seld, steps: 250}
