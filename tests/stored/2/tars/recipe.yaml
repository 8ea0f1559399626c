name: stored
seed: 0
audio: {sample_rate: 8000, duration: 1.0, channels: 1}
splits: {train: 1, validate: 1}
banks:
  sounds:
    starter: events
    columns: {}
    label_column: label
    rename: {}
    where: {}
    include: []
    exclude: []
    avoid: {}
    phrase_gap: 0.5
    unusable: error
    overlaps: skip
    ungroup: {}
    split:
      by: fold
      rotate: 0
      pin: {}
      official: {}
      train: ['1', '2', '3']
      validate: ['4', '5']
  places:
    starter: ambiences
    columns: {}
    label_column: label
    rename: {}
    where: {}
    include: []
    exclude: []
    avoid: {}
    phrase_gap: 0.5
    unusable: error
    overlaps: skip
    ungroup: {}
    split:
      by: fold
      rotate: 0
      pin: {}
      official: {}
      train: ['1', '2', '3']
      validate: ['4', '5']
scenes:
  anywhere:
    weight: 1.0
    background:
    - bank: places
      where: {}
      loudness: -40.0
      fill: loop
    events:
    - bank: sounds
      where: {}
      unit: event
      rename: {}
      count: 2.0
      duration: 0.4
      whole: false
      excerpt: anywhere
      overhang: false
      snr_by: loudness
      isolate: false
      pitch:
        uniform: [-2.0, 2.0]
      stretch: 1.0
      fade: 0.01
      steps: []
      same_class_overlap: true
      same_class_gap: 0.0
      repeat_sources: true
      coverage: random
      labelled: true
      decoys: false
    empty: 0.0
    room:
      where: {}
      rt60: 0.2
labels:
  mode: activity
  threshold: 40.0
  ambience: auto
  min_gap: 0.15
  per_class: {}
augment:
  copies: 0
  steps:
  - time_stretch:
      p: 1.0
      method: splice
      factor:
        uniform: [0.9, 1.1]
output: {format: flac, bit_depth: 16, stems: false, clips_per_tar: 2, parquet: false}
recordings: {}
train:
  model: crnn
  features: {}
  network: {}
  steps: 1500
  seed: 0
  batch_size: 16
  weight_decay: 0.1
  averaging: 0.999
  fresh: true
  supervision: {strong: 1.0}
  pooling: attention
  mean_teacher: 2.0
  scene_weight: 0.05
  tune: {f1: segment}
  folds: 0
  review: []
  round_steps: 400
  patience: 6
  accelerator: auto
  devices: 1
  precision: auto
