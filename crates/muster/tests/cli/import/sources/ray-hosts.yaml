cluster_name: rack
provider: {type: local, head_ip: head.example.com, worker_ips: [a.example.com, b.example.com]}
auth: {ssh_user: ada, ssh_private_key: ~/.ssh/rack}
setup_commands:
  - |
    cat >>made <<END
    it's $((1 + 1))
    END
