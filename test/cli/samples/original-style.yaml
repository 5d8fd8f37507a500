includes:
  - base.yaml
excludes:
  - .git
  - "*.o"
targets:
  - target: /bin
    copy:
      - files:
          - ../probe
    createlinks:
      - src: probe
        linkname: alias
  - target: /etc
    copy:
      - from: ../conf
        files:
          - name: app.conf
            hash: 13D44AED2AEEE2F7FE10E0A4C42BC84C66AEAA3D4A4ED67C38558B2BAF341201
            rename: renamed.conf
            autodep: false
  - target: /
    mkdirs:
      - var/log
  - target: /srv
    copy:
      - dirs:
          - ../${SITE}
