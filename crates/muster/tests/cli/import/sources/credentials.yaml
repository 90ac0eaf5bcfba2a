credentials:
  storage: {store: {account: store, account_key: hush-10}}
