# URBAN-SED (Salamon et al., "Scaper", WASPAA 2017): UrbanSound8K's events over Brownian noise.
# First: synthkit fetch urbansound8k
# If `check` finds a silent or damaged file, --set banks.sounds.unusable=skip leaves it out.
#
# Differences from the published design:
# - Draws that do not fit are truncated, pitch and stretch are synthkit's own, and a mix that would clip is scaled down.
# - The room adds reverberation to the events only.
# - Each clip draws its scene, so the thirds are approximate.
# - A slice that shares audio with one in a later split is left out, and `check` names it.
name: urban-sed
seed: 1
audio: {sample_rate: 44100, duration: 10}
splits: {train: 6000, validate: 2000, test: 2000}
banks:
  sounds:
    manifest: urbansound8k
    split: {by: fold, train: [1, 2, 3, 4, 5, 6], validate: [7, 8], test: [9, 10]}
    group: path  # the folds hold as published, though Freesound recording 180937 is in both 1 and 9
scenes:  # a third of the clips each; only the onsets differ
  uniform:
    background: &background {noise: brown, loudness: -50}
    room: &room {rt60: 0.3}  # stands in for SoX's light reverb
    events:
      - &events
        bank: sounds
        count: {integers: [1, 9]}
        onset: {uniform: [0, 10]}
        duration: {uniform: [0.5, 4]}
        excerpt: start
        snr: {uniform: [6, 30]}
        pitch: {uniform: [-3, 3]}
        stretch: {uniform: [0.8, 1.2]}
        fade: 0.01
        repeat_sources: false  # a label may repeat in a clip; a source may not
  unimodal:
    background: *background
    room: *room
    events:
      - {<<: *events, onset: {normal: {mean: 5, std: 2}}}
  bimodal:
    background: *background
    room: *room
    events:
      - {<<: *events, onset: {mixture: [{normal: {mean: 3, std: 2}}, {normal: {mean: 7, std: 2}}]}}
labels: {mode: extent}  # as published: the whole placed excerpt, silences too
