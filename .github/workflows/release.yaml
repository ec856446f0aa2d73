name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

env:
  VERSION: ${{ github.ref_name }}

jobs:
  # This job runs the repository's code, so its token cannot write.
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-go@d8cbb8045d7f43706b9177cceb36c1f91a6644d5 # v7.1.0
        with:
          go-version-file: go.mod
          check-latest: true
          cache: false
      - uses: mamba-org/setup-micromamba@f457c30a868e4760d3a6fcea5f25dc655b8edf39 # v3.2.1
        with:
          init-shell: none
      - run: make release REQUIRE_IMAGES=1
      - run: make test-release
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        with:
          name: dist
          path: dist
          if-no-files-found: error
          retention-days: 1

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write # creates the GitHub release
      packages: write # pushes the image and the chart
      id-token: write # obtains the signing certificate from Sigstore
    defaults:
      run:
        shell: bash -l -e -o pipefail {0} # a login shell activates the micromamba environment
    steps:
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: dist
      - uses: mamba-org/setup-micromamba@f457c30a868e4760d3a6fcea5f25dc655b8edf39 # v3.2.1
        with:
          environment-name: publish
          create-args: cosign=3.0.4 kubernetes-helm=4.2.0 skopeo=1.22.0
      - name: Log in to the registry
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          # skopeo, Helm and cosign all read the file that this command writes.
          cosign login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Push and sign the image
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          skopeo copy --all --preserve-digests --digestfile "$RUNNER_TEMP/digest" \
            "oci-archive:cleat-$VERSION-image.oci.tar" "docker://$image:$VERSION"
          cosign sign --yes --recursive "$image@$(cat "$RUNNER_TEMP/digest")"
      - name: Push and sign the chart
        run: |
          charts=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts
          helm push "cleat-${VERSION#v}.tgz" "oci://$charts" 2>&1 | tee "$RUNNER_TEMP/push.log"
          cosign sign --yes "$charts/cleat@$(sed -n 's/^Digest: //p' "$RUNNER_TEMP/push.log")"
      - name: Sign the checksums and create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cosign sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
          flags=(--repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes)
          if [[ $VERSION == *-* ]]; then
            flags+=(--prerelease)
          fi
          gh release create "$VERSION" "${flags[@]}" cleat-* SHA256SUMS*
