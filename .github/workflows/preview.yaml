# A real preview, with credentials from OIDC. docs/teams.md lists the variables and the secret.
name: Preview
on: pull_request
permissions:
  contents: read
  id-token: write
  pull-requests: write
jobs:
  preview:
    # A preview runs the pull request's code with cloud credentials, so never a fork's.
    if: ${{ vars.PULUMI_STACK != '' && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    env:
      STACK: ${{ vars.PULUMI_STACK }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make setup
      - uses: google-github-actions/auth@v2
        with:
          workload_identity_provider: ${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.PREVIEW_SERVICE_ACCOUNT }}
      - uses: google-github-actions/setup-gcloud@v2
        with:
          install_components: gke-gcloud-auth-plugin
      # With no command it only installs the CLI. Its own comment would be silent about a failed preview.
      - uses: pulumi/actions@v7
      - name: Preview
        id: preview
        shell: bash
        env:
          PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
        run: pulumi preview --stack "$STACK" --diff --color never --non-interactive 2>&1 | tee preview.txt
      - name: Comment, also on failure
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
          OUTCOME: ${{ steps.preview.outcome }}
        run: |
          [ -f preview.txt ] || echo 'The preview did not start. See the job log.' >preview.txt
          { printf '## Preview of %s: %s\n\n' "$STACK" "$OUTCOME"; tail -c 50000 preview.txt | sed 's/^/    /'; } |
            gh pr comment "$NUMBER" --body-file -
