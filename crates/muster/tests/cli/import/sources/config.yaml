batch_shipyard: {storage_account_settings: store, fallback_registry: backup.example.com}
global_resources:
  docker_images: ["example.com/tool:1"]
  volumes:
    shared_data_volumes:
      data:
        volume_driver: custom_linux_mount
        container_path: $AZ_BATCH_NODE_SHARED_DIR/data
        bind_options: ro
        fstab_entry: {fs_spec: "files.example.com:/data", fs_vfstype: nfs, fs_mntops: ro}
