# Releases the version in triage/__init__.py. The tagged commit differs from the branch in one line: its action.yml
# names the published image by digest, so that users pull it instead of building it in every job.
name: Release

on:
  workflow_dispatch:

permissions: {}

concurrency:
  group: release

jobs:
  test:
    name: Test
    uses: ./.github/workflows/ci.yml # zizmor: ignore[self-repository] actionlint does not know the newer form
    permissions:
      contents: read

  release:
    name: Publish the image and move the tags
    needs: test
    if: github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write # the tags and the release
      packages: write # the image
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version-file: .python-version
      - name: Read the version
        id: version
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          tag="v$(python3 -c 'import triage; print(triage.__version__)')"
          if gh release view "$tag" >/dev/null 2>&1; then
            echo "::error::$tag is already released: raise the version in triage/__init__.py."
            exit 1
          fi
          echo "tag=$tag" >>"$GITHUB_OUTPUT"
      - name: Install the arm64 emulator
        run: |
          sudo apt-get update
          sudo apt-get install --yes qemu-user-binfmt
          sudo systemctl restart systemd-binfmt
      - name: Publish the image
        id: image
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ steps.version.outputs.tag }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:$TAG"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx create --use
          docker buildx build --pull --push --platform linux/amd64,linux/arm64 --tag "$image" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --metadata-file "$RUNNER_TEMP/image.json" .
          docker logout ghcr.io
          digest="${image%:*}@$(jq --raw-output '."containerimage.digest"' "$RUNNER_TEMP/image.json")"
          if ! docker manifest inspect "$digest" >/dev/null; then
            echo "::error::Users cannot pull $image: make the package public, then run this again."
            exit 1
          fi
          echo "digest=$digest" >>"$GITHUB_OUTPUT"
      - name: Tag a commit that names the image
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ steps.version.outputs.tag }}
          DIGEST: ${{ steps.image.outputs.digest }}
        run: |
          sed -i "s|^  image: Dockerfile$|  image: docker://$DIGEST|" action.yml
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message "Release $TAG" action.yml
          gh auth setup-git
          git push --atomic origin "HEAD:refs/tags/$TAG" +HEAD:refs/tags/v1
          gh release create "$TAG" --verify-tag --generate-notes
