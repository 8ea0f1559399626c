# Joint scene and event recognition (Bear, Nolasco and Benetos, 2019): 10 scenes and 32 events.
# It reads recordings from joint-scenes/ in the current folder.
#
# Differences from the published design:
# - Draws that do not fit are truncated, pitch and stretch are synthkit's own, and a mix that would clip is scaled down.
# - The paper uses each of 100 backgrounds 10 times. Here they are drawn at random, so that holds only on average.
# - The folds are made by hashing the recordings, and are not the paper's. A class with few recordings may have the
#   same one in the test split of several folds.
# - The onsets' mean and deviation, and the backgrounds' loudness, are our choices. Events are played whole.
# - `lake` is in the park, as in the paper's text; its table omits it.
name: joint-scenes
seed: 1
audio: {sample_rate: 44100, duration: 30}
splits: {train: 700, validate: 100, test: 200}  # with the two copies, 2,100 / 300 / 600
banks:
  sounds:
    path: joint-scenes/events
    split: &split {fractions: {train: 0.7, validate: 0.1, test: 0.2}, rotate: 0}  # 0 to 4: the five folds
    how_to_get: >-
      Put at least three isolated recordings of each of the 32 events there, in folders named as in this
      recipe's `labels` (clear_throat/, cough/, ...), or set this `path`.
  places:
    path: joint-scenes/backgrounds
    split: *split
    how_to_get: >-
      Put at least three recordings of each of the 10 scenes there (the paper has ten of 30 s), in folders
      named as the scenes are (bus/, busystreet/, ...), or set this `path`.
scenes:  # a scene with k event classes has 1 to 3(k + 1) events
  bus:
    background: {bank: places, labels: [bus], loudness: -50}
    max_polyphony: 3
    events:
      - &events
        labels: [clear_throat, cough, keys, laughter, phone, speech]
        count: {integers: [1, 21]}
        bank: sounds
        onset: {normal: {mean: 15, std: 7.5}}
        snr: {uniform: [-15, 15]}
        pitch: {uniform: [-3, 3]}
        stretch: {uniform: [0.8, 1.15]}
  busystreet:
    background: {bank: places, labels: [busystreet], loudness: -50}
    max_polyphony: 3
    events:
      - <<: *events
        labels: [bus_passby, doorclose, footsteps, key_lock, knock, laughter, motorbike, speech, running,
                 wind]
        count: {integers: [1, 33]}
  office:
    background: {bank: places, labels: [office], loudness: -50}
    max_polyphony: 3
    events:
      - <<: *events
        labels: [chairs_moving, doorslam, drawer, keys, knock, laughter, switch, phone]
        count: {integers: [1, 27]}
  openairmarket:
    background: {bank: places, labels: [openairmarket], loudness: -50}
    max_polyphony: 3
    events:
      - <<: *events
        labels: [bag_rustle, bus_passby, cooking, footsteps, footsteps_on_grass, light_rain, money, speech,
                 wind]
        count: {integers: [1, 30]}
  park:
    background: {bank: places, labels: [park], loudness: -50}
    max_polyphony: 3
    events:
      - <<: *events
        labels: [bus_passby, birdsong, footsteps_on_grass, gate, lake, laughter, light_rain, phone,
                 pushbike, speech, wind]
        count: {integers: [1, 36]}
  quietstreet:
    background: {bank: places, labels: [quietstreet], loudness: -50}
    max_polyphony: 3
    events:
      - <<: *events
        labels: [birdsong, footsteps, key_lock, light_rain, pushbike, wind]
        count: {integers: [1, 21]}
  restaurant:
    background: {bank: places, labels: [restaurant], loudness: -50}
    max_polyphony: 3
    events:
      - <<: *events
        labels: [chairs_moving, cooking, doorclose, footsteps, laughter, speech]
        count: {integers: [1, 21]}
  supermarket:
    background: {bank: places, labels: [supermarket], loudness: -50}
    max_polyphony: 3
    events:
      - <<: *events
        labels: [bag_rustle, checkout_beeps, footsteps, money, switch, trolley]
        count: {integers: [1, 21]}
  tube:
    background: {bank: places, labels: [tube], loudness: -50}
    max_polyphony: 3
    events:
      - <<: *events
        labels: [announcement, bag_rustle, footsteps, phone, sliding_door_close, speech, train]
        count: {integers: [1, 24]}
  tubestation:
    background: {bank: places, labels: [tubestation], loudness: -50}
    max_polyphony: 3
    events:
      - <<: *events
        labels: [announcement, footsteps, running, sliding_door_close, speech, train]
        count: {integers: [1, 21]}
labels: {mode: extent}  # as Scaper labels: the whole placed excerpt
augment:  # each clip, then one copy shifted up and one down
  splits: [train, validate, test]
  copies: 2
  steps:
    - by_copy:
        - pitch_shift: {semitones: {uniform: [0, 6]}}
        - pitch_shift: {semitones: {uniform: [-6, 0]}}
train: {model: joint}
