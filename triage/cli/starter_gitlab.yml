# Runs in the pipeline schedule whose description is "<SWEEP_SCHEDULE>". "<PREVIEW_SCHEDULE>" files nothing.
# Where pipeline variables are allowed, SWENY_RUN set to "true" also starts it. With that, set SWENY_STAGE to "true"
# for a preview, or SWENY_ISSUE_OVERRIDE to fix one ticket.
sweny-triage:
  stage: <STAGE> # any of the pipeline's stages except .pre and .post
  rules:
    - if: $CI_PIPELINE_SCHEDULE_DESCRIPTION == "<SWEEP_SCHEDULE>" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
    - if: $CI_PIPELINE_SCHEDULE_DESCRIPTION == "<PREVIEW_SCHEDULE>" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      variables:
        SWENY_STAGE: "true"
    - if: $SWENY_RUN == "true" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  needs: []
  inherit:
    default: false
  image: python:3.15
  # Tests of a fix run in containers of this engine, with no network.
  services:
    - docker:29-dind
  resource_group: sweny-triage
  timeout: 40m
  variables:
    DOCKER_HOST: tcp://docker:2375
    DOCKER_TLS_CERTDIR: ""
    GITLAB_BASE_URL: $CI_SERVER_URL
    GITLAB_PROJECT_ID: $CI_PROJECT_ID
    SWENY_MEMORY: git # on refs/sweny/memory, since a job keeps no files
<VARIABLES>  script:
    - pip install --quiet "<PACKAGE>"
    - sweny triage
  artifacts:
    when: always
    access: developer
    expire_in: 14 days
    paths:
      - .sweny/output/transcripts
