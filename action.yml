name: vramcast check
description: Fails if a PyTorch training job no longer fits its GPUs, on a runner that has none.

inputs:
  file:
    description: The suite.
    default: vramcast.toml
  shard:
    description: I/N, to run one part of the suite.
    default: ""
  strict:
    description: true, to fail on guesses.
    default: "false"
  update:
    description: true, to write the baseline and not compare with it.
    default: "false"
  baseline:
    description: Another baseline than the suite's own.
    default: ""
  processes:
    description: How many jobs may run at once. The default is one for each core.
    default: ""
  host-memory:
    description: The RAM that they may take together, such as 12GiB.
    default: ""
  junit:
    description: A file to write JUnit XML to.
    default: ""
  keep:
    description: A folder to keep traces and plans in.
    default: ""
  wheel:
    description: >-
      A wheel of vramcast to install. Without one, a vramcast that is on PATH is used, or else it is
      built from this action's source and cached.
    default: ""

outputs:
  passed:
    description: true or false.
    value: ${{ steps.check.outputs.passed }}

# Inputs reach the shell as variables only, so none is ever read as a command.
runs:
  using: composite
  steps:
    - id: survey
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action" survey'

    - uses: actions/cache/restore@v6
      id: restore
      with:
        path: ${{ steps.survey.outputs.cache }}
        key: ${{ steps.survey.outputs.key }}

    - shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action" install'
      env:
        INPUT_WHEEL: ${{ inputs.wheel }}

    - id: check
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action" check'
      env:
        INPUT_FILE: ${{ inputs.file }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_UPDATE: ${{ inputs.update }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_PROCESSES: ${{ inputs.processes }}
        INPUT_HOST_MEMORY: ${{ inputs.host-memory }}
        INPUT_JUNIT: ${{ inputs.junit }}
        INPUT_KEEP: ${{ inputs.keep }}

    # Also after a gate that failed, or the next attempt would build everything again.
    - uses: actions/cache/save@v6
      if: always() && steps.check.outputs.passed != '' && steps.restore.outputs.cache-hit != 'true'
      with:
        path: ${{ steps.survey.outputs.cache }}
        key: ${{ steps.survey.outputs.key }}
