# A small run on the starter bank, which needs no download.
# Its sounds are synthetic, so its scores say nothing about real audio.
name: demo
seed: 1
audio: {sample_rate: 16000, duration: 10}
splits: {train: 600, validate: 150, test: 150}
banks:
  sounds:
    starter: events
    split: &folds {by: fold, train: [1, 2, 3], validate: [4], test: [5]}
  places: {starter: ambiences, split: *folds}
scenes:
  anywhere:
    background: {bank: places, loudness: {uniform: [-55, -45]}}
    events:
      - bank: sounds
        count: {integers: [1, 5]}
        snr: {uniform: [3, 24]}
        pitch: {uniform: [-2, 2]}
        stretch: {uniform: [0.85, 1.15]}
    empty: 0.05
    max_polyphony: 3
    room: {rt60: {uniform: [0.15, 0.5]}}
train: {steps: 160}
