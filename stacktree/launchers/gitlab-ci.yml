# Copy into .gitlab-ci.yml. A hang shows as a failed test in the merge request, and its files become an artifact.
distributed-tests:
  image: python:3.12
  timeout: 30m # above stacktree's own limit: GitLab keeps no artifacts of a job that it has timed out
  script:
    # Set the CI variable STACKTREE_SOURCE to a path, or to git+https://HOST/PATH/stacktree.git
    - pip install -r requirements.txt "$STACKTREE_SOURCE"
    - stacktree run --timeout 20m --stall 3m -o hang-report -- torchrun --standalone --nproc-per-node 2 train.py
  artifacts:
    when: on_failure
    paths:
      - hang-report
    reports:
      junit: hang-report/junit.xml
