# DESED's synthetic soundscapes (Turpault, Serizel et al., DCASE task 4): domestic events over real rooms.
# It reads DESED's soundbank from desed/ in the current folder. `eval` is the test split, and `validation` is the
# validation split. A file in `train` moves to one of these if it comes from the same recording as a file there.
#
# It follows DESED's `generate_by_label_occurence`; DESED's script for 2021 draws the counts from another table.
# There is no reverberation and no limit on polyphony. To add DESED's real clips, list them under `recordings`.
#
# Differences from the published design:
# - Draws that do not fit are truncated, pitch shift is synthkit's own, and a mix that would clip is scaled down.
# - The co-occurrence figures of the training set are used for every split. The rows for Frying and Vacuum_cleaner with
#   and without _nOn and _nOff are averaged by their probabilities, and a class draws from all its folders.
# - The numbers of clips, and the 0 to 2 non-target events in a clip, are our choices.
name: desed
seed: 1
audio: {sample_rate: 16000, duration: 10}
splits: {train: 10000, validate: 2500, test: 1000}
banks:
  sounds:  # folders that end in _nOn or _nOff are pinned to a clip's edges, and labelled without the ending
    path: desed/audio
    include: "*/soundbank/foreground/*"
    split: &split
      pin: {test: eval/*}
      official: {validate: validation/*}
      fractions: {train: 0.8, validate: 0.2, test: 0}  # for a soundbank that has no validation folder
    group: {pattern: '^(?P<freesound>\d+|.+)'}  # cuts of one Freesound recording start with its number
    how_to_get: &download >-
      Download DESED's synthetic soundbank and its SINS backgrounds as https://github.com/turpaultn/DESED
      describes, and put its audio folder in desed/, or set this `path`.
  homes:
    path: desed/audio
    include: "*/soundbank/background/*"
    split: *split
    # All microphones and segments of a SINS session (DevNode1_ex87_10), or of a TUT recording (b113_0_10).
    group: {pattern: '^(?:(?:DevNode\d+_)?(?P<session>ex\d+|[ab]\d{3})_\d+(?:_\d+)?\.)?'}
    how_to_get: *download
  others:
    path: desed/non_target
    how_to_get: >-
      Put sounds of other classes there, in folders named by class,
      or go without them: --set scenes.home.events.1=null
scenes:
  home:
    background: {bank: homes, loudness: {uniform: [-55, -50]}}
    events:
      - bank: sounds
        overhang: true
        snr: &snr {uniform: [6, 30]}
        pitch: &pitch {uniform: [-3, 3]}
        # A lead class, then the others by its row. The figures are DESED's event_occurences_train.json.
        # Each count is uniform up to the row's `max_events`, since DESED does not use `mean_events`.
        cooccurrence:
          Alarm_bell_ringing:
            count: {integers: [1, 13]}
            others: {Alarm_bell_ringing: 50, Cat: 2, Dishes: 1, Dog: 5, Running_water: 2, Speech: 40}
          Blender:
            count: {integers: [1, 8]}
            others: {Blender: 27, Dishes: 14, Frying: 1, Running_water: 2, Speech: 55, Vacuum_cleaner: 1}
          Cat:
            count: {integers: [1, 9]}
            others: {Alarm_bell_ringing: 2, Cat: 60, Dishes: 2, Dog: 5, Running_water: 1, Speech: 30}
          Dishes:
            count: {integers: [1, 12]}
            others: {Blender: 2, Cat: 1, Dishes: 53, Frying: 6, Running_water: 2, Speech: 36}
          Dog:
            count: {integers: [1, 14]}
            others: {Alarm_bell_ringing: 1, Cat: 2, Dishes: 1, Dog: 58, Running_water: 1, Speech: 36,
                     Vacuum_cleaner: 1}
          Electric_shaver_toothbrush:
            count: {integers: [1, 5]}
            others: {Alarm_bell_ringing: 2, Electric_shaver_toothbrush: 27, Speech: 71}
          Frying:
            count: {integers: [1, 14]}
            others: {Blender: 1.2, Dishes: 44.3, Frying: 7.4, Speech: 47.1}
          Running_water:
            count: {integers: [1, 10]}
            others: {Alarm_bell_ringing: 2, Blender: 1, Cat: 1, Dishes: 14, Dog: 2, Running_water: 34,
                     Speech: 46}
          Speech:
            count: {integers: [1, 14]}
            others: {Alarm_bell_ringing: 5, Blender: 2, Cat: 5, Dishes: 16, Dog: 11,
                     Electric_shaver_toothbrush: 1, Frying: 3, Running_water: 2, Speech: 54, Vacuum_cleaner: 1}
          Vacuum_cleaner:
            count: {integers: [1, 5]}
            others: {Blender: 2.2, Dog: 18.9, Speech: 58.8, Vacuum_cleaner: 20.1}
      # Non-target events sound, and get no label.
      - {bank: others, labelled: false, count: {integers: [0, 2]}, overhang: true, snr: *snr, pitch: *pitch}
# As published: whole excerpts, merged across gaps under 150 ms or onsets under 400 ms apart, at least 250 ms.
labels: {mode: extent, clean_up: desed}
train: {model: dcase}
