# A job for .gitlab-ci.yml, in a repository that has leakbench as the submodule tools/leakbench and its
# manifests in ct/.
constant-time:
  image: python:3.12-bookworm
  variables:
    GIT_SUBMODULE_STRATEGY: normal
  before_script:
    - tools/leakbench/scripts/need valgrind c++
    - pip install --constraint tools/leakbench/constraints.txt ./tools/leakbench
  script:
    - leakbench check "ct/*.toml" --checks ctgrind,taint --sweep --out leakbench-out
  artifacts:
    when: always
    paths: [leakbench-out]
    reports:
      junit: leakbench-out/junit.xml
